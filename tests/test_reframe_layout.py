"""Reframing a video that leans, is cropped, or is replaced on the way."""

import shutil
import struct

import av
import numpy as np
import pytest
import torch

from footage import filtered, real, tag_mp4, write_video
from salvit360_nb.apps.reframing import planning, rendering, run
from salvit360_nb.apps.reframing.keyframes import read_keyframes
from salvit360_nb.apps.reframing.planning import GRID, Camera, largest_fov, plan_path
from salvit360_nb.apps.reframing.run import reframe
from salvit360_nb.data.gaze import gaze_to_map
from salvit360_nb.geometry.layout import Crop, Layout, Pose
from salvit360_nb.geometry.sphere import lonlat_to_xyz, pixel_centres, xyz_to_lonlat
from salvit360_nb.geometry.tangent import camera_axes

QUICK = {"size": 36, "progress": False}
HALF = Crop(0.25, 0, 0.5, 1)


def spots(layout, places_deg):
    """Maps in stored directions, each with a spot at one true longitude and latitude."""
    true = lonlat_to_xyz(torch.tensor(places_deg).float().deg2rad())
    maps = [gaze_to_map(place[None], GRID, 8) for place in xyz_to_lonlat(layout.to_stored(true))]
    return ((torch.stack(maps) + 0.01) * layout.shown(GRID)).numpy()


def rays(poses_deg, aspect):
    """Directions [poses, 17, 17, 3] across each frame, out to its very corners."""
    poses = torch.tensor(poses_deg).float().deg2rad()
    right, up, forward = camera_axes(poses[:, :2])[:, None, None].unbind(-2)
    places = (pixel_centres((17, 17)) - 0.5) * 17 / 8 * torch.tensor([aspect, 1]) / max(aspect, 1)
    a, b = (places * (poses[:, 2, None, None, None] / 2).tan()).split(1, -1)
    return forward + a * right + b * up


def frames(path):
    with av.open(path) as file:
        return np.stack([f.to_ndarray(format="rgb24") for f in file.decode(video=0)]).astype(float)


def cropped(path, picture, left=0.0, right=0.0, top=0.0, bottom=0.0):
    """A video of an ERP array less these shares, with the bounds in its tag."""
    height, width = picture.shape[:2]
    rows = slice(round(top * height), round((1 - bottom) * height))
    part = picture[rows, round(left * width) : round((1 - right) * width)]
    bounds = struct.pack(">4I", *(int(share * 2**32) for share in (top, bottom, left, right)))
    return tag_mp4(write_video(path, [part] * 2), fields=bounds)


@pytest.mark.parametrize("pose", [Pose(0, 180), Pose(25, 9)])
def test_keyframes_are_in_true_directions(pose):
    layout = Layout(pose_deg=pose)
    keys = plan_path(spots(layout, [[60, 20]] * 2), np.arange(2.0), 2, layout=layout)
    assert (keys.poses_deg == [60, 20, 90]).all()


@pytest.mark.parametrize(
    ("crop", "pose", "aspect"),
    [
        (HALF, Pose(), 16 / 9),
        (HALF, Pose(20, -15), 9 / 16),
        (Crop(0, 0.3, 1, 0.4), Pose(), 16 / 9),  # a band
        (Crop(0, 0.25, 1, 0.5), Pose(10, 5), 16 / 9),
        (Crop(0, 0, 1, 0.95), Pose(), 1),  # a small hole below
        (Crop(0.01, 0, 0.98, 1), Pose(), 1 / 4),  # a gap that one quick step could jump
        (Crop(0.8, 0.2, 0.5, 0.7), Pose(), 16 / 9),  # across the seam
        (Crop(0.413, 0.41, 0.15, 0.21), Pose(), 16 / 9),  # narrower than the default view
    ],
)
def test_the_whole_frame_stays_inside_a_crop(crop, pose, aspect, tmp_path):
    layout, rng = Layout(crop=crop, pose_deg=pose), np.random.default_rng(0)
    camera = Camera(aspect, min(largest_fov(layout, aspect), 90), 300, 3000)
    tour = torch.tensor([[0.05, 0.5], [0.95, 0.5], [0.5, 0.95], *rng.random((7, 2)).tolist()])
    maps = spots(layout, xyz_to_lonlat(layout.to_xyz(tour)).rad2deg().tolist()).repeat(6, 0)
    plan_path(maps, np.arange(60.0), 60, camera, layout).save(tmp_path / "keys.csv")
    path = read_keyframes(tmp_path / "keys.csv").curve(60)(np.arange(0, 60, 0.05))
    assert layout.covers(rays(path, aspect)).all()
    assert np.ptp(path[:, 0]) > 20 or camera.fov_deg < 90


def test_the_last_resort_is_a_box_in_which_any_path_fits(monkeypatch):
    monkeypatch.setattr(planning, "stays_inside", lambda *_: False)
    layout = Layout(crop=HALF, pose_deg=Pose(10, 5))
    maps = spots(layout, [[70, 0], [0, 70], [-70, -20]]).repeat(8, 0)
    poses = plan_path(maps, np.arange(24.0), 24, layout=layout).poses_deg
    corners = [[lon, lat, 90] for lon in poses[:, 0] for lat in poses[:, 1]]
    assert layout.covers(rays(corners, 16 / 9)).all()
    assert np.ptp(poses[:, :2], axis=0).max() > 20


def test_the_camera_goes_as_near_to_a_subject_as_the_crop_allows():
    layout = Layout(crop=HALF)
    maps = spots(layout, [[75, 0], [-75, 0]]).repeat(10, 0)
    path = plan_path(maps, np.arange(20.0), 20, layout=layout).curve(20)([0, 20])
    assert np.allclose(path, [[40, 0, 90], [-40, 0, 90]], atol=5)


def test_the_view_is_narrowed_only_if_nobody_chose_it(pictures, tmp_path):
    source = cropped(tmp_path / "in.mp4", pictures[0], 13 / 32, 13 / 32)  # 67.5° wide
    out, options = tmp_path / "out.mp4", {"model": "equator", **QUICK}
    with pytest.raises(ValueError, match=r"in\.mp4.*90°.*`fov=6[67](\.5)?` or less") as refusal:
        reframe(source, out, fov=90, **options)
    advised = str(refusal.value).split("`fov=")[1].split("`")[0]
    assert reframe(source, out, **options).keyframes.read_text().endswith(f",{advised}\n")
    assert reframe(source, tmp_path / "again.mp4", fov=advised, **options).video.exists()


@pytest.mark.filterwarnings("error:.*past the edge")
def test_a_crop_is_filmed_in_its_place_and_is_black_outside(pictures, tmp_path):
    source, table = cropped(tmp_path / "in.mp4", pictures[0], 0.25, 0.25), tmp_path / "keys.csv"

    def seen(lon):
        table.write_text(f"time_s,lon_deg,lat_deg\n0,{lon},0\n")
        options = {"keyframes": table, "aspect": 1, "overwrite": True, **QUICK, "size": 96}
        view = filtered(pictures[0], "v360", f"e:flat:yaw={lon}:h_fov=90:v_fov=90:w=96:h=96")
        return frames(reframe(source, tmp_path / "out.mp4", **options).video)[0], view

    assert abs(np.subtract(*seen(40))).mean() < 6
    with pytest.warns(UserWarning, match=r"in\.mp4: at 0\.0 s.*past the edge"):
        (ours, whole), (behind, _) = seen(90), seen(180)
    assert abs(ours - whole)[:, :44].mean() < 6
    assert ours[:, 52:].mean() < 1 and behind.max() < 2


@pytest.mark.parametrize("name", ["upside-down-pose.mp4", "half-sphere-v1-crop.mp4"])
def test_awkward_layouts_give_the_level_spheres_view(name, tmp_path):
    made = reframe(real(f"awkward/{name}"), tmp_path / "out.mp4", model="equator", **QUICK)
    level = real("awkward/reference.mp4")
    same = reframe(level, tmp_path / "same.mp4", keyframes=made.keyframes, **QUICK)
    assert abs(frames(made.video)[0] - frames(same.video)[0]).mean() < 6


@pytest.mark.slow
def test_a_model_steers_an_upside_down_video_as_it_does_the_level_one(tmp_path):
    made = [
        reframe(real(f"awkward/{name}"), tmp_path / name, fps=1, **QUICK)
        for name in ("upside-down-pose.mp4", "reference.mp4")
    ]
    turned, level = (read_keyframes(one.keyframes).curve(2)([0, 2]) for one in made)
    assert np.allclose(turned, level, atol=5)


@pytest.mark.parametrize("moment", ["plan_path", "render_path", "read_planes"])
@pytest.mark.parametrize("event", ["replaced", "cut short", "removed"])
def test_an_input_that_changes_is_refused(moment, event, pictures, tmp_path, monkeypatch):
    (folder := tmp_path / "out").mkdir()
    source = tag_mp4(write_video(tmp_path / "in.mp4", pictures[:2]))
    options = {"model": "equator", "overwrite": True, **QUICK}
    reframe(source, folder / "flat.mp4", **options)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    module = rendering if moment == "read_planes" else run
    step = getattr(module, moment)

    def meddle(*arguments):
        if event == "replaced":
            shutil.copyfile(write_video(tmp_path / "other.mp4", pictures[5:7]), source)
        elif event == "cut short":
            source.write_bytes(source.read_bytes()[:500])
        else:
            source.unlink()
        return step(*arguments)

    monkeypatch.setattr(module, moment, meddle)
    with pytest.raises(ValueError, match=r"in\.mp4: was changed"):
        reframe(source, folder / "flat.mp4", fov=60, **options)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
