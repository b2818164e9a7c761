"""Projections, resampling and tangent views, against FFmpeg's v360 and by their properties."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from footage import V360, filtered, v360
from salvit360_nb.geometry.projections import PROJECTIONS, Cube, get_projection
from salvit360_nb.geometry.resampling import convert, pixel_angles
from salvit360_nb.geometry.sphere import angle_between, erp_directions, pixel_centres
from salvit360_nb.geometry.tangent import TEN_VIEWS, ViewSet, blend_views, to_views

VIEW_SETS = [ViewSet(), ViewSet(shift=0.5), TEN_VIEWS]


def coded_erp(height=1024):
    """An ERP picture whose colour is its direction, worked out without the package."""
    lat = (0.5 - (np.arange(height)[:, None] + 0.5) / height) * np.pi
    lon = ((np.arange(2 * height) + 0.5) / (2 * height) - 0.5) * 2 * np.pi
    xyz = np.broadcast_arrays(np.cos(lat) * np.sin(lon), np.sin(lat), np.cos(lat) * np.cos(lon))
    return (np.stack(xyz, -1) * 30000 + 32000).round().astype(np.uint16)


def decoded(picture):
    return torch.from_numpy((picture.astype(np.float32) - 32000) / 30000)


def size_of(name, height):
    rows, columns = V360[name][1]
    return height, height * columns // rows


@pytest.mark.parametrize("height", [128, 240])
@pytest.mark.parametrize("name", PROJECTIONS)
def test_each_format_matches_ffmpeg_within_a_pixel(name, height):
    size = size_of(name, height)
    theirs, uv = decoded(v360(coded_erp(), name, height)), pixel_centres(size)
    projection = get_projection(name, size)

    pixel = pixel_angles(projection, size, uv).amax(-1)
    assert (angle_between(projection.to_xyz(uv), theirs) / pixel).max() < 1

    miss = (projection.to_uv(theirs) - uv) * torch.tensor(size[::-1])
    if name == "eac":  # the margin repeats directions that are stored elsewhere
        keep = [row for row in range(height) if 2 <= row % (height // 2) < height // 2 - 2]
        miss = miss[keep, 2:-2]
    if name == "erp":  # beside a pole a pixel is narrower than FFmpeg's own rounding
        miss = miss[1:-1]
    assert miss.abs().max() < 1


@pytest.mark.parametrize("name", PROJECTIONS)
def test_reading_ffmpegs_picture_leaves_no_mark_at_any_edge(name):
    picture = decoded(v360(coded_erp(), name, 512)).permute(2, 0, 1)
    erp = convert(picture, (100, 200), source=get_projection(name, size_of(name, 512)))
    assert angle_between(erp.permute(1, 2, 0), erp_directions((100, 200))).max() < math.pi / 100


@pytest.mark.parametrize("view", [0, 4, 9, 17])
def test_a_tangent_view_matches_ffmpegs_flat_view(view):
    views = ViewSet()
    yaw, pitch = views.centres()[view].rad2deg().tolist()
    flat = f"e:flat:yaw={yaw}:pitch={pitch}:h_fov=80:v_fov=80:w=64:h=64"
    theirs = decoded(filtered(coded_erp(), "v360", flat))
    ours = to_views(decoded(coded_erp()).permute(2, 0, 1), views, 64)[view].permute(1, 2, 0)
    assert angle_between(ours, theirs).max() < 0.5 * views.step(64)


def test_directions_on_cube_edges_stay_in_their_own_face():
    edges = torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1])] * 3)
    edges = edges[edges.abs().sum(1) > 0]
    for name in PROJECTIONS:
        projection = get_projection(name, (200, 300))
        assert angle_between(projection.to_xyz(projection.to_uv(edges)), edges).max() < 1e-3


@pytest.mark.parametrize("views", VIEW_SETS)
def test_views_blend_back_with_no_holes_and_no_mark_at_seam_or_poles(views):
    truth = erp_directions((90, 180)).permute(2, 0, 1)
    back = blend_views(to_views(truth, views, 96), views, (90, 180))
    assert (back - truth).abs().max() < 0.01  # a third of a pixel

    ones = torch.ones(len(views.centres()), 1, 7, 7)
    assert_close(blend_views(ones, views, (120, 240)), torch.ones(1, 120, 240))


def test_a_view_of_the_pole_is_smooth_even_from_a_coarse_picture():
    polar = ViewSet(((90, 1),), fov_deg=20)
    view = to_views(erp_directions((16, 32)).permute(2, 0, 1), polar, 64)[0].permute(1, 2, 0)
    assert (view - polar.directions(64)[0])[..., ::2].abs().max() < 0.005


def test_turning_the_panorama_turns_the_views():
    picture = torch.rand(1, 48, 96, generator=torch.Generator().manual_seed(0))
    ring = ViewSet(((10, 4),), fov_deg=100, shift=0.5)  # one view lies across the seam
    assert_close(
        to_views(picture.roll(24, -1), ring, 256),
        to_views(picture, ring, 256).roll(1, 0),
        atol=1e-3,
        rtol=0,
    )


def test_views_that_leave_holes_are_refused():
    with pytest.raises(ValueError, match="unseen"):
        blend_views(torch.ones(18, 1, 8, 8), ViewSet(fov_deg=50), (30, 60))


def test_gradients_pass_through_cutting_and_blending():
    picture = torch.rand(1, 6, 12, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x: blend_views(to_views(x, TEN_VIEWS, 6), TEN_VIEWS, (4, 8)), picture
    )


def test_cached_geometry_does_not_remember_torchs_mode():
    views, picture = ViewSet(fov_deg=83), erp_directions((60, 120)).permute(2, 0, 1)
    with torch.inference_mode(), torch.autocast("cpu"):
        blend_views(to_views(picture, views, 64), views, (60, 120))
    back = blend_views(to_views(picture.requires_grad_(), views, 64), views, (60, 120))
    back.sum().backward()
    assert (back - picture).abs().max() < 0.01


@pytest.mark.parametrize("name", PROJECTIONS)
def test_shrinking_is_anti_aliased_in_every_view(name):
    size = size_of(name, 1200)
    noise = torch.randn(1, *size, generator=torch.Generator().manual_seed(0))
    cut = to_views(noise, ViewSet(), 16, get_projection(name, size))
    assert cut.std((1, 2, 3)).max() < 0.08  # lookups alone leave 0.67


def test_anti_aliasing_keeps_detail_that_the_view_can_hold():
    front = ViewSet(((0, 1),), fov_deg=60)
    stripes = (erp_directions((1000, 2000))[..., 0] * 2 * math.pi / (8 * front.step(64))).sin()
    assert to_views(stripes[None], front, 64).std() > 0.8 * stripes.std()


def test_shrinking_never_mixes_cube_faces():
    faces = torch.arange(6.0).view(2, 3).repeat_interleave(200, 0).repeat_interleave(200, 1)
    erp = convert(faces, (30, 60), source=Cube())
    assert_close(erp, erp.round(), atol=1e-3, rtol=0)
