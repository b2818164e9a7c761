"""SalViT360, its ablations and its losses."""

import json

import numpy as np
import pytest
import torch
from scipy.stats import entropy
from torch.testing import assert_close

from salvit360_nb import Predictor, load_model, predict
from salvit360_nb.checkpoints import fingerprint, save_model, weights_hash
from salvit360_nb.data.video.opening import open_video
from salvit360_nb.geometry.sphere import MAP_SIZE, erp_directions, sphere_mean, to_density
from salvit360_nb.geometry.tangent import TEN_VIEWS, ViewSet, blend_views
from salvit360_nb.metrics import cc, kld
from salvit360_nb.salvit.losses import (
    SalViTLoss,
    augmented_views,
    overlap_mask,
    selective_mse,
    vac_loss,
)
from salvit360_nb.salvit.model import SalViT360, SalViTConfig, training_views, view_tokens

FRAMES = torch.rand(6, 3, 32, 64, generator=torch.Generator().manual_seed(0)) * 255


def small(pretrained=False, **settings):
    torch.manual_seed(0)
    config = SalViTConfig(**{"side": 64, "dim": 32, "depth": 2, "window": 3, **settings})
    return SalViT360(config, pretrained=pretrained).eval().requires_grad_(False)


def millions(**settings):
    model = SalViT360(SalViTConfig(**settings), pretrained=False)
    return sum(weight.numel() for weight in model.parameters()) / 1e6


def test_sizes_match_table_2():
    assert millions() == pytest.approx(37.07, rel=0.03)
    assert millions(attention="spatial") == pytest.approx(30.78, rel=0.03)
    assert millions(attention="spatial", embedding="1d") == pytest.approx(30.28, rel=0.03)


@pytest.mark.parametrize("attention", ["vsta", "joint", "spatial"])
@pytest.mark.slow
def test_streaming_a_file_equals_clip_by_clip_and_encodes_each_frame_once(clip, attention):
    model = small(pretrained=True, window=8, fps=5, attention=attention)
    predictor, seen = Predictor(model, "cpu", "fp32"), []
    predictor.model.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    result = predict(clip, model=predictor, fps=5, overlay=False)
    assert len(torch.cat(seen)) == len(result.maps) == 10  # in whatever order the threads ran
    frames = torch.stack([f.picture(seen[0].shape[-2:]) for f in open_video(clip).frames(5)])
    for last in range(10):
        grids = model.encode(frames[[max(k, 0) for k in range(last - 7, last + 1)]])
        by_clip = model.head(view_tokens(grids)[None], grids[None, -1], ViewSet())[0]
        assert_close(torch.tensor(result.maps[last]).float(), by_clip, atol=1e-3, rtol=2e-3)


@pytest.mark.parametrize(
    ("attention", "heard"), [("vsta", [3, 4, 5]), ("joint", [3, 4, 5]), ("spatial", [5])]
)
def test_a_map_depends_on_its_window_alone(attention, heard):
    model, features = small(attention=attention), torch.randn(6, 18, 512, 2, 2, requires_grad=True)
    model.decode(features)[5].square().sum().backward()
    assert features.grad.flatten(1).any(1).nonzero().flatten().tolist() == heard


@pytest.mark.parametrize("attention", ["vsta", "joint"])
def test_the_order_of_past_frames_matters(attention):
    model, features = small(attention=attention), 10 * torch.randn(3, 18, 512, 2, 2)
    assert (model.decode(features)[2] - model.decode(features[[1, 0, 2]])[2]).abs().max() > 1e-4


def test_the_moving_average_weighs_the_windows_maps():
    plain, averaged = (
        small(attention="spatial")(FRAMES),
        small(attention="spatial", ema=0.5)(FRAMES),
    )
    assert_close(averaged[0], plain[0])
    assert_close(averaged[5], (4 * plain[5] + 2 * plain[4] + plain[3]) / 7)


@pytest.mark.parametrize("second", [ViewSet(shift=0.5), TEN_VIEWS])
def test_late_fusion_multiplies_the_maps_of_two_view_sets(second):
    product = small()(FRAMES) * small(views=second)(FRAMES)
    assert_close(small(late_fusion=second)(FRAMES), to_density(product), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_one_checkpoint_serves_any_view_set(tmp_path):
    model = small(pretrained=True, late_fusion=TEN_VIEWS)
    folder = save_model(model, tmp_path / "head")
    assert fingerprint(load_model(folder)) == fingerprint(model)
    maps = load_model(folder, views=ViewSet(((50, 4), (-50, 4)), 130), late_fusion=None)(FRAMES[:1])
    assert_close(sphere_mean(maps).item(), 1.0)
    with pytest.raises(ValueError, match="serves 18 views"):
        small(embedding="1d", late_fusion=TEN_VIEWS)(FRAMES[:1])


@pytest.mark.parametrize(
    ("backbone", "side", "shape"),
    [
        ("efficientnet_b0", 64, (1280, 2, 2)),
        ("convnext_atto", 64, (320, 2, 2)),
        ("vit_tiny_patch16_224", 64, (192, 4, 4)),
        ("vit_small_patch14_reg4_dinov2", 42, (384, 3, 3)),
        ("swin_tiny_patch4_window7_224", 64, (768, 2, 2)),
    ],
)
def test_other_backbones(backbone, side, shape):
    model = small(backbone=backbone, side=side)
    assert model.encode(FRAMES[:1]).shape == (1, 18, *shape)
    assert model(FRAMES[:1]).isfinite().all()


@pytest.mark.slow
def test_the_untrained_paper_model_is_never_run(clip):
    for model in ("salvit360-paper", load_model("salvit360-paper", depth=1)):
        with pytest.raises(ValueError, match="no trained weights"):
            predict(clip, model=model)


def test_selective_mse_by_hand():
    p, g = torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[0.0, 5, 0, 5]])  # z-scores are ±1
    assert selective_mse(p, g, torch.tensor([[0, 3, 0, 1]])).item() == pytest.approx((4 + 0) / 2)
    assert selective_mse(p, g, torch.zeros(1, 4)) == 0


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", ["ten", "shift", "wider", "count"])
def test_vac_is_zero_for_equal_maps_and_pulls_unequal_ones_together(kind, masked):
    model, mask = small(), overlap_mask(ViewSet(), MAP_SIZE) if masked else None
    first = model(FRAMES[:1])
    second = small(views=augmented_views(ViewSet(), kind))(FRAMES[:1]).requires_grad_()
    same = first.clone().requires_grad_()
    assert vac_loss(first, same, mask).abs() < 1e-5
    (pull,) = torch.autograd.grad(vac_loss(first, second, mask), second)
    (rest,) = torch.autograd.grad(vac_loss(first, same, mask), same)
    assert (pull * (second - first)).sum() > 0
    assert rest.norm() < 1e-4 * pull.norm()


@pytest.mark.parametrize("views", [ViewSet(), TEN_VIEWS])
def test_the_mask_spans_1_to_e(views):
    mask = overlap_mask(views, MAP_SIZE)
    assert [mask.min().item(), mask.max().item()] == pytest.approx([1, np.e])


@pytest.mark.parametrize("by_area", [False, True])
def test_masked_vac_weighs_both_maps_by_overlap(by_area):
    seen = (ViewSet().locate(erp_directions((30, 60))).abs().amax(-1) < 1).sum(0).numpy()
    area = np.cos((np.arange(30)[:, None] - 14.5) * np.pi / 30)
    w = (np.exp((seen - seen.min()) / np.ptp(seen)) * area**by_area).ravel()
    maps = torch.rand(2, 30, 60) + 0.1
    p, q = maps.flatten(1).numpy()
    cov = np.cov(p, q, aweights=w)
    expected = entropy(w * p, w * q) + 1 - cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1])
    assert vac_loss(*maps, overlap_mask(ViewSet(), (30, 60)), by_area).item() == pytest.approx(
        expected, abs=1e-4
    )


def test_the_training_loss_is_equation_2_plus_equation_1():
    maps, truth = torch.rand(2, 2, 12, 24), torch.rand(2, 12, 24)
    p, q, fixations = maps[:, 0], maps[:, 1], truth > 0.9
    supervised = kld(p, truth) + 1 - cc(p, truth) + 0.005 * selective_mse(p, truth, fixations)
    assert_close(SalViTLoss()(maps[:, :1], truth, fixations), supervised.mean())
    assert_close(
        SalViTLoss()(maps, truth, fixations), (supervised + kld(q, p) + 1 - cc(p, q)).mean()
    )


def test_the_papers_loss_counts_every_pixel_alike():
    model, maps, truth = small(), torch.rand(1, 1, 12, 24) + 0.1, torch.rand(1, 12, 24)
    p, g = maps.flatten().numpy(), truth.flatten().numpy()
    errors = ((p - p.mean()) / p.std() - (g - g.mean()) / g.std()) ** 2
    expected = entropy(g, p) + 1 - np.corrcoef(p, g)[0, 1] + 0.005 * errors[g > 0.9].mean()
    loss = model.loss(maps, truth, truth > 0.9, model.recipe)
    assert loss.item() == pytest.approx(expected, abs=1e-5)
    ours = small(by_area=True).loss(maps, truth, truth > 0.9, model.recipe)
    assert ours == SalViTLoss()(maps, truth, truth > 0.9) != loss


def test_the_paper_averages_its_views_plainly():
    model, shades = small(), torch.rand(1, 18, 1, 1, 1).expand(-1, -1, -1, 8, 8)
    model.head.decoder.register_forward_hook(lambda *_: shades)
    seen = ViewSet().locate(erp_directions(MAP_SIZE)).abs().amax(-1) < 1
    mean = (shades[0, :, 0, :1, :1] * seen).sum(0) / seen.sum(0)
    assert_close(model(FRAMES[:1])[0], to_density(mean))


def test_the_papers_second_set_is_ten_shifted_views_of_120_degrees():
    model = small()
    _, second = training_views(model.config, model.recipe)
    assert second == ViewSet(((60, 3), (0, 4), (-60, 3)), fov_deg=120, shift=0.5)
    assert small(late_fusion="ten").view_sets == [ViewSet(), second]


@pytest.mark.slow
def test_the_shipped_model_keeps_its_own_choices():
    model = load_model("salvit360")
    assert (model.config.tent, model.config.by_area, model.recipe.vac) == (True, True, "shift")


@pytest.mark.slow
def test_a_checkpoint_without_the_later_settings_keeps_its_maps_and_its_hash(tmp_path):
    saved = small(pretrained=True)
    file = save_model(saved, tmp_path / "old") / "config.json"
    manifest = json.loads(file.read_text())
    for name in ("tent", "by_area", "second_set", "timed", "memory"):
        del manifest["config"][name]
    file.write_text(json.dumps(manifest))

    model, pictures = load_model(file.parent), []
    model.head.decoder.register_forward_hook(lambda *call: pictures.append(call[-1]))
    maps = model(FRAMES[:1])
    assert_close(maps, to_density(blend_views(pictures[0], ViewSet(), MAP_SIZE, tent=True)[:, 0]))
    assert fingerprint(model) == weights_hash(saved, "SalViT360", manifest["config"])
    assert fingerprint(model) != fingerprint(saved)
    assert fingerprint(load_model(file.parent, into=SalViT360(model.config))) == fingerprint(model)
    with pytest.raises(ValueError, match="cannot set absent; the settings are"):
        load_model(file.parent, absent={})


def test_a_1d_embedding_gets_a_second_set_that_it_can_serve():
    model = small(embedding="1d")
    assert training_views(model.config, model.recipe) == [ViewSet(), ViewSet(shift=0.5)]
