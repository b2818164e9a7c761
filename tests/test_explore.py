"""The viewer shows the right picture, map and gaze, whatever has happened to the files."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from footage import v360, write_video
from salvit360_nb import explore, predict
from salvit360_nb.data.video.opening import open_video
from salvit360_nb.geometry.resampling import convert
from salvit360_nb.viz.widgets.explore import FramePrefetcher


def run(path, **settings):
    return predict(path, model="equator", overlay=False, progress=False, **settings)


def cyan(panel):
    """The pixels, as rows and columns, that have the colour of gaze."""
    return (panel.pixels == torch.tensor([0, 255, 255])[:, None, None]).all(0).nonzero().float()


@pytest.mark.parametrize(
    "settings", [{"fps": 3}, {"fps": 50}, {"fps": 7, "start": 0.5, "end": 1.6}]
)
def test_the_prefetcher_gives_the_frames_that_were_predicted(pictures, tmp_path, settings):
    times = [0.1 * k + 0.04 * (k % 3) for k in range(20)]
    video = open_video(write_video(tmp_path / "uneven.mp4", pictures, times=times))
    expected = [frame.picture(video.size, rough=True) for frame in video.frames(**settings)]
    result = run(video.file.path, **settings)
    for index in np.random.default_rng(0).permutation(len(expected)):
        assert (
            FramePrefetcher(video, settings["fps"], result.times, video.size)
            .get(index)
            .equal(expected[index])
        )


def test_another_projection_is_shown_as_erp(pictures, tmp_path):
    path = write_video(tmp_path / "cube.mp4", [v360(p, "cubemap", 256) for p in pictures[:2]])
    board = explore(run(path, projection="cubemap"))
    board.set(heated=False)
    expected = convert(torch.from_numpy(pictures[0]).permute(2, 0, 1), (280, 560))
    assert (board.panels[0].pixels - expected).abs().mean() < 8


def test_a_still_shows_all_its_gaze_in_both_pictures(pictures, tmp_path):
    Image.fromarray(pictures[0]).save(tmp_path / "view.png")
    (tmp_path / "view.csv").write_text("time_s,lon_deg,lat_deg\n7,90,45\n")
    board = explore(run(tmp_path / "view.png"))
    board.set(lon=90, lat=45)
    whole, view = board.panels
    assert cyan(whole).mean(0).tolist() == pytest.approx([69.5, 419.5], abs=1)
    assert cyan(view).mean(0).tolist() == pytest.approx([139.5, 139.5], abs=1)
    board.set(lon=-90, lat=-45)
    assert not len(cyan(board.panels[1]))


def test_a_table_that_is_not_gaze_is_reported(clip, tmp_path):
    result = run(shutil.copy(clip, tmp_path / "a.mp4"))
    (tmp_path / "a.csv").write_text("shot,take\n1,2\n")
    with pytest.warns(UserWarning, match="showing no gaze.*a.csv"):
        assert "dots" not in explore(result).controls
    with pytest.raises(ValueError, match="expected a header"):
        explore(result, gaze=tmp_path / "a.csv")


def test_a_moved_or_replaced_video_is_never_shown_by_mistake(clip, pictures, tmp_path):
    result = run(path := shutil.copy(clip, tmp_path / "a.mp4"))
    expected = explore(result.folder).panels[0]
    moved = path.rename(tmp_path / "b.mp4")
    assert "pass video=" in explore(result).panels[0].title
    assert explore(result, video=moved).panels[0].pixels.equal(expected.pixels)
    write_video(path, pictures[5:])
    assert "pass video=" in explore(result).panels[0].title
    with pytest.raises(ValueError, match="not the file that was predicted"):
        explore(result, video=path)
    with pytest.raises(ValueError, match="for another video"):
        explore(result, run(path))


def test_a_shorter_result_has_no_map_outside_its_span(clip):
    board = explore(run(clip, fps=4), run(clip, fps=2, start=0.5, end=1))
    lacking = []
    for index in range(6):
        board.set(index=index)
        lacking.append("no map" in board.panels[2].title)
    assert lacking == [True, True, False, False, True, True]


def test_a_slow_drag_is_not_lost(clip):
    board = explore(run(clip))
    board.set(lon=0, lat=0, fov=30)
    for pixel in range(1, 29):
        board.views[1].dragged = [pixel / 280, 0.0]
    assert board.values["lon"] == pytest.approx(-3, abs=0.01)
    with pytest.raises(ValueError, match="no control 'longitude'"):
        board.set(lat=5, longitude=5)
    assert board.values["lat"] == 0


def test_another_picture_of_the_same_length_is_not_taken_for_the_input(pictures, tmp_path):
    Image.fromarray(pictures[0]).save(path := tmp_path / "view.bmp")
    result = run(path)
    Image.fromarray(pictures[19]).save(path)
    assert "pass video=" in explore(result).panels[0].title


def test_a_video_that_vanishes_gives_its_error(clip, tmp_path):
    video = open_video(path := shutil.copy(clip, tmp_path / "a.mp4"))
    path.unlink()
    prefetcher = FramePrefetcher(video, 8, np.arange(16) / 8, video.size)
    assert prefetcher.get(5) is None and "no such file" in str(prefetcher.error)
