"""What must hold for any input, in the geometry and the metrics. The examples are seeded."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import normalize
from torch.testing import assert_close

from salvit360_nb.geometry.projections import PROJECTIONS, get_projection
from salvit360_nb.geometry.resampling import convert
from salvit360_nb.geometry.sphere import (
    angle_between,
    erp_directions,
    lonlat_to_xyz,
    sphere_mean,
    to_density,
    xyz_to_lonlat,
)
from salvit360_nb.geometry.tangent import ViewSet, camera_axes
from salvit360_nb.metrics import auc_borji, auc_judd, cc, kld, nss, sim

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)

# Whole numbers put many directions on the poles, the seam and the edges of the cube.
coordinates = st.integers(-1, 1) | st.floats(-1, 1, width=32)
directions = (
    st.tuples(coordinates, coordinates, coordinates)
    .filter(lambda xyz: math.hypot(*xyz) > 1e-3)
    .map(lambda xyz: normalize(torch.tensor(xyz).float(), dim=0))
)
sizes = st.tuples(st.integers(12, 40), st.integers(18, 80))


@st.composite
def cases(draw):
    """A prediction and a truth, from even to peaked and with or without ties, and fixations."""
    size, rng = draw(sizes), torch.Generator().manual_seed(draw(st.integers(0, 2**31)))
    maps = torch.rand(2, *size, generator=rng) ** draw(st.integers(1, 12))
    if draw(st.booleans()):
        maps = (maps * 8).round()
    places = torch.randint(math.prod(size), (draw(st.integers(1, 60)),), generator=rng)
    return *maps, places.bincount(minlength=math.prod(size)).view(size).float()


def scores(p, g, fixations):
    at_fixations = [measure(p, fixations) for measure in (nss, auc_judd, auc_borji)]
    return torch.stack([cc(p, g), kld(p, g), sim(p, g), *at_fixations])


@seeded
@given(directions)
def test_a_direction_survives_longitude_and_latitude(xyz):
    lonlat = xyz_to_lonlat(xyz)
    assert (lonlat.abs() <= torch.tensor([math.pi, math.pi / 2])).all()
    assert_close(lonlat_to_xyz(lonlat), xyz)


@pytest.mark.parametrize("name", PROJECTIONS)
@seeded
@given(directions, sizes)
def test_every_direction_has_a_place_in_the_picture_that_shows_it(name, xyz, size):
    projection = get_projection(name, size)
    uv = projection.to_uv(xyz)
    assert ((uv >= 0) & (uv <= 1)).all()
    assert angle_between(projection.to_xyz(uv), xyz) < 1e-3


@seeded
@given(directions, directions, directions)
def test_the_angle_is_a_distance_that_no_turn_changes(a, b, c):
    assert angle_between(a, a) < 1e-6
    assert_close(angle_between(a, b), angle_between(b, a))
    assert_close(angle_between(a, b) + angle_between(a, -b), torch.tensor(math.pi))
    assert angle_between(a, c) <= angle_between(a, b) + angle_between(b, c) + 1e-5
    turn = camera_axes(xyz_to_lonlat(c))
    assert_close(angle_between(turn @ a, turn @ b), angle_between(a, b))


@seeded
@given(directions)
def test_a_camera_is_level_square_and_faces_its_direction(xyz):
    axes = camera_axes(xyz_to_lonlat(xyz))
    assert_close(axes @ axes.T, torch.eye(3))
    assert_close(axes[2], xyz)
    assert axes[0, 1] == 0
    assert axes.det() > 0


@seeded
@given(st.floats(-90, 90), st.integers(1, 6), st.floats(10, 150), st.floats(0, 1))
def test_a_view_finds_its_own_pixels(lat, count, fov, shift):
    views = ViewSet(((lat, count),), fov, shift)
    found = views.locate(views.directions(2)[-1])[-1]
    corners = torch.tensor([[[-0.5, -0.5], [0.5, -0.5]], [[-0.5, 0.5], [0.5, 0.5]]])
    assert_close(found, corners, atol=1e-4, rtol=0)


@seeded
@given(st.sampled_from(PROJECTIONS), st.sampled_from(PROJECTIONS), sizes)
def test_any_conversion_keeps_each_direction_in_its_place(first, second, size):
    middle = (96, 144)
    a, b = get_projection(first, middle), get_projection(second, middle)
    picture = convert(erp_directions((96, 192)).permute(2, 0, 1), middle, target=a)
    back = convert(convert(picture, middle, a, b), size, source=b).permute(1, 2, 0)
    pixel = max(math.pi / size[0], 2 * math.pi / size[1])
    assert angle_between(back, erp_directions(size)).max() < pixel


@seeded
@given(directions, sizes)
def test_the_mean_over_the_sphere_favours_no_direction(axis, size):
    along = erp_directions(size) @ axis
    assert abs(sphere_mean(along)) < 1e-5
    assert abs(sphere_mean(along**2) - 1 / 3) < 0.005


@seeded
@given(cases(), st.floats(1e-6, 1e6))
def test_a_density_has_a_mean_of_one_whatever_its_scale(case, scale):
    density = to_density(case[0] * scale)
    assert_close(sphere_mean(density), torch.ones(1, 1))
    assert_close(density, to_density(case[0]))


@seeded
@given(cases())
def test_scores_stay_in_range_and_the_truth_is_best(case):
    p, g, _ = case
    least = torch.tensor([-1, 0, 0, -math.inf, 0, 0])
    most = torch.tensor([1, math.inf, 1, math.inf, 1, 1])
    assert_close(scores(*case), scores(*case).clamp(least, most))
    assert_close(torch.stack([cc(g, g), kld(g, g), sim(g, g)]), torch.tensor([1.0, 0, 1]))
    assert_close(cc(p, g), cc(g, p))
    assert_close(sim(p, g), sim(g, p))


@seeded
@given(cases())
def test_pinskers_inequality_ties_kl_to_the_overlap(case):
    p, g, _ = case
    assert kld(p, g) >= 2 * (1 - sim(p, g)) ** 2 - 1e-5


@seeded
@given(cases(), st.integers(0, 80), st.sampled_from([(), (0,), (1,), (0, 1)]))
def test_turning_or_mirroring_the_sphere_changes_no_score(case, columns, axes):
    moved = [x.roll(columns, 1).flip(axes) for x in case]
    assert_close(scores(*moved), scores(*case), atol=1e-4, rtol=1e-4)


@seeded
@given(cases(), st.integers(-30, 30))
def test_the_scale_of_a_prediction_changes_no_score(case, power):
    assert_close(scores(case[0] * 2.0**power, *case[1:]), scores(*case))


@seeded
@given(cases(), st.floats(0, 10))
def test_cc_and_nss_ignore_an_offset_and_auc_judd_any_rising_curve(case, offset):
    p, g, fixations = case
    assert_close(cc(p + offset, g), cc(p, g), atol=1e-4, rtol=0)
    assert_close(nss(p + offset, fixations), nss(p, fixations), atol=1e-4, rtol=1e-4)
    assert_close(nss(-p, fixations), -nss(p, fixations))
    ranks = p.unique(return_inverse=True)[1].float()
    assert_close(auc_judd(ranks, fixations), auc_judd(p, fixations))
