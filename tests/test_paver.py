"""PAVER against torchvision, and against its equations written out as loops."""

import math
from typing import get_args

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torchvision.ops import deform_conv2d

from salvit360_nb.geometry.projections import ERP
from salvit360_nb.geometry.resampling import Resampler, pad_erp
from salvit360_nb.geometry.sphere import erp_directions, sphere_mean
from salvit360_nb.paver.encoder import BACKBONES, SphericalViT, patch_directions
from salvit360_nb.paver.fusion import Fusion, Variant
from salvit360_nb.paver.losses import ConsistencyLoss, neighbour_weights
from salvit360_nb.paver.model import Paver, PaverConfig


def small(**settings):
    torch.manual_seed(0)
    return Paver(PaverConfig("vit-ti16", height=64, **settings), pretrained=False)


def unit(lon, lat):
    return np.array([np.cos(lat) * np.sin(lon), np.sin(lat), np.cos(lat) * np.cos(lon)])


def centres(rows):
    """Longitude and latitude of the cells of a rows × 2·rows grid, in reading order."""
    step = math.pi / rows
    return [
        ((j + 0.5) * step - math.pi, math.pi / 2 - (i + 0.5) * step)
        for i in range(rows)
        for j in range(2 * rows)
    ]


def offsets():
    """Equation 2 by the textbook inverse gnomonic formulas, for a frame with a one-pixel border."""
    lon, lat = np.array(centres(14)).T.reshape(2, 14, 28)
    taps = ((np.arange(16) + 0.5) / 8 - 1) * np.tan(np.pi / 28)
    x, y = taps[None, :, None, None], -taps[:, None, None, None]
    to_lat = np.arcsin((np.sin(lat) + y * np.cos(lat)) / np.sqrt(1 + x**2 + y**2))
    to_lon = lon + np.arctan2(x, np.cos(lat) - y * np.sin(lat))
    row, column = (0.5 - to_lat / np.pi) * 224 + 0.5, (to_lon / (2 * np.pi) + 0.5) % 1 * 448 + 0.5
    i, j, patch_row, patch_column = np.mgrid[:16, :16, :14, :28]
    moves = np.stack([row - 16 * patch_row - i, column - 16 * patch_column - j], 2)
    return torch.from_numpy(moves).float().reshape(1, -1, 14, 28)


def test_the_patch_embedding_equals_deform_conv2d():
    torch.manual_seed(0)
    encoder = SphericalViT("vit-ti16", pretrained=False)
    embed = encoder.vit.patch_embed

    def deformed(frame):
        tokens = deform_conv2d(pad_erp(frame), offsets(), embed.proj.weight, embed.proj.bias, 16)
        return tokens.flatten(2).mT

    noise = torch.rand(1, 3, 224, 448)
    without_mipmaps = Resampler(ERP, (224, 448), patch_directions((14, 28), 16), math.pi / 224, 0)
    assert_close(embed(without_mipmaps(noise)), deformed(noise), atol=1e-3, rtol=0)

    # The encoder also anti-aliases. That changes nothing within 51° of the equator, and nothing
    # anywhere in a picture without fine detail.
    middle = slice(3 * 28, 11 * 28)
    assert_close(
        embed(encoder.patches(noise))[:, middle], deformed(noise)[:, middle], atol=1e-3, rtol=0
    )
    smooth = erp_directions((224, 448)).permute(2, 0, 1)[None]
    assert_close(embed(encoder.patches(smooth)), deformed(smooth), atol=1e-3, rtol=0)


def test_the_cartesian_encoder_is_the_plain_vit():
    encoder, frames = small(variant="cartesian").encoder, torch.rand(2, 3, 64, 128) * 255
    assert_close(
        encoder(frames), encoder.vit.forward_features(frames / 127.5 - 1), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.slow
def test_the_patch_size_follows_the_backbone(backbone):
    rows, dim = {
        "vit-b16": (14, 768),
        "vit-b16-384": (24, 768),
        "vit-ti16": (14, 192),
        "dino-b16": (14, 768),
        "dino-b8": (28, 768),
        "dinov2-s14": (16, 384),
    }[backbone]
    model = Paver(PaverConfig(backbone), pretrained=False)
    with torch.no_grad():
        features = model.encode(torch.rand(1, 3, 100, 200) * 255)
        assert features.shape == (1, 1 + 2 * rows**2, dim)
        assert model.decode(features).shape == (1, 120, 240)


@pytest.mark.parametrize("contrast", [True, False])
def test_maps_follow_equations_7_and_8(contrast):
    model = small(alpha=0.5, beta=2, gamma=3, contrast=contrast)
    features = torch.randn(3, 33, 192)
    x = model.fusion(features).detach().double().numpy()
    a, expected = 448**2 / (4 * math.pi**2 * 16**2), np.zeros((10, 20))
    for i, (lon, lat) in enumerate(centres(4), 1):
        usual = [x[1, 0], x[:, i].mean(0), x[1, 1:].mean(0)]
        y = sum(w * np.mean((x[1, i] - u) ** 2) for w, u in zip([0.5, 2, 3], usual, strict=True))
        cos_psi = np.array([unit(*pixel) @ unit(lon, lat) for pixel in centres(10)]).reshape(10, 20)
        expected += y ** (1 + contrast) * np.cos(lat) * a / np.sinh(a) * np.exp(a * cos_psi)
    expected = torch.tensor(expected - contrast * expected.min()).float()
    assert_close(
        model.decode(features, (10, 20))[1], expected / sphere_mean(expected), atol=1e-3, rtol=0
    )


def test_losses_follow_equations_9_to_12():
    fused = torch.randn(4, 33, 192, generator=torch.Generator().manual_seed(0))
    scenes, x = fused[:, 0].numpy(), fused[:, 1:].numpy()
    targets = [x[1], (x[0] + x[2]) / 2, (x[1] + x[3]) / 2, x[2]]
    temporal, spatial = np.mean((x - np.array(targets)) ** 2), 0
    places = [unit(*centre) for centre in centres(4)]
    for i, place in enumerate(places):
        angles = {j: math.acos(max(-1, place @ other)) for j, other in enumerate(places) if j != i}
        near = {j: 1 / angle for j, angle in angles.items() if angle < 1.5 * math.pi / 4}
        target = sum(w * x[:, j] for j, w in near.items()) / sum(near.values())
        spatial += np.mean((x[:, i] - target) ** 2) / 32
    overall = scenes.var(0).mean()

    loss = ConsistencyLoss(small())
    assert loss.terms(fused).tolist() == pytest.approx([temporal, spatial, overall], rel=1e-4)
    assert loss(fused).item() == pytest.approx(
        20 * temporal + 0.5 * spatial + 0.1 * overall, rel=1e-4
    )


def test_cartesian_neighbours_stop_at_the_seam():
    counts = (neighbour_weights((14, 28), spherical=False) > 0).sum(1).view(14, 28)
    assert (counts[0, 0], counts[7, 0], counts[1, 14]) == (3, 5, 8)


def test_each_variant_has_its_own_loss_and_trains_only_its_head():
    frames, losses = torch.rand(5, 3, 64, 128) * 255, set()
    for variant in get_args(Variant):
        model = small(variant=variant).train()
        loss = ConsistencyLoss(model)(model.fusion(model.encode(frames)))
        loss.backward()
        losses.add(loss.item())
        assert not model.encoder.training
        assert {k for k, w in model.named_parameters() if w.grad is not None} == set(
            model.head_state()
        )
    assert len(losses) == 6


def test_windows_in_a_batch_do_not_mix():
    fusion, tokens = Fusion(16), torch.randn(2, 5, 9, 16)
    assert_close(fusion(tokens), torch.stack([fusion(window) for window in tokens]))


def test_large_maps_are_the_small_ones_enlarged():
    model, features = small(), torch.randn(1, 33, 192)
    large, usual = model.decode(features, (480, 960)), model.decode(features)
    assert_close(sphere_mean(large).item(), 1.0)
    assert_close(torch.nn.functional.avg_pool2d(large, 4), usual, atol=0.05, rtol=0)
