"""What release 0.1.0 wrote still opens, whole. Never regenerate the files in released/.

They show the built-in scene with simulated gaze, and were made with
`--projection erp --stereo mono --precision fp32`.
"""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from salvit360_nb import explore, load_model, load_result, predict, quality, reframe, train
from salvit360_nb.apps.reframing.keyframes import read_keyframes
from salvit360_nb.checkpoints import fingerprint
from salvit360_nb.data.datasets import open_dataset
from salvit360_nb.training.run import _start

pytestmark = pytest.mark.filterwarnings("error:.*released")  # no warning about any of its files
LAYOUT = {"projection": "erp", "stereo": "mono"}
QUIET = {"progress": False, **LAYOUT}
both_results = pytest.mark.parametrize("name", ["result", "result-of-checkpoint"])


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(Path(__file__).parent / "released", tmp_path / "released")


def frames(path):
    with av.open(f"file:{path}") as file:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])


@pytest.mark.parametrize(
    ("name", "model", "peaks"),
    [
        ("result", "gaze", [[22.5, 7.5], [22.5, 7.5]]),
        ("result-of-checkpoint", "checkpoint", [[172.5, -7.5], [142.5, 7.5]]),
    ],
)
def test_a_result_opens_whole(released, name, model, peaks):
    result = load_result(folder := released / name / "clip")
    assert np.array_equal(result.maps, np.load(folder / "saliency.npy"))
    assert (result.times.tolist(), result.peaks_deg.tolist()) == ([0, 1], peaks)
    assert repr(result) == f"Result(2 maps of 12x24 by {model})"
    assert result.overlay == (folder / "overlay.mp4" if name == "result" else None)


@both_results
def test_a_result_is_explored_with_its_video(released, name):
    board = explore(released / name / "clip", video=released / "clip.mp4")
    heated = board.panels[0].pixels
    board.set(heated=False)
    assert "pass video=" not in board.panels[0].title
    assert not heated.equal(board.panels[0].pixels)


@both_results
def test_a_result_weighs_a_quality_score(released, name):
    clip = released / "clip.mp4"
    report = quality(clip, clip, result=released / name / "clip", metrics="psnr", **QUIET)
    assert [row["psnr"] is not None for row in report.frames] == [True] * 8


@both_results
def test_a_result_steers_the_camera_to_its_peak(released, name):
    result = load_result(released / name / "clip")
    made = reframe(released / "clip.mp4", released / "new.mp4", saliency=result, size=36, **QUIET)
    lon = read_keyframes(made.keyframes, 2).curve(2)(1)[0]
    assert abs((lon - result.peaks_deg[1, 0] + 180) % 360 - 180) < 45


def test_the_keyframes_render_the_same_video(released):
    keys, old = released / "flat.keyframes.csv", frames(released / "flat.mp4")
    assert read_keyframes(keys, 2).poses_deg.tolist() == [[20, 0, 90]] * 2
    options = {"size": old.shape[1], "overwrite": True, **QUIET}
    made = reframe(released / "clip.mp4", released / "flat.mp4", keyframes=keys, **options)
    assert abs(frames(made.video) - old.astype(float)).mean() < 2


@pytest.mark.parametrize("name", ["start", "checkpoint"])
@pytest.mark.slow
def test_a_checkpoint_has_its_weights_and_remembers_its_videos(released, name):
    model = load_model(released / name)
    assert_close(model.head_state(), load_file(released / name / "model.safetensors"))
    trained = open_dataset(released / "study").train_valid()[0] if name == "checkpoint" else []
    assert model.trained_on == {recording.sha256 for recording in trained}


@pytest.mark.slow
def test_the_checkpoint_gives_its_maps_again(released):
    options = {"size": (12, 24), "fps": 1, "precision": "fp32", "overlay": False, **QUIET}
    again = predict(released / "clip.mp4", model=released / "checkpoint", **options)
    stored = load_result(released / "result-of-checkpoint/clip")
    assert again.maps.astype(float) == pytest.approx(stored.maps.astype(float), rel=0.01)


@pytest.mark.slow
def test_the_training_state_resumes_to_the_weights_of_an_unbroken_run(released):
    def notes(folder):
        return json.loads((folder / "config.json").read_text())["notes"]

    data, folder = open_dataset(released / "study", **LAYOUT), released / "checkpoint"
    options = {"batch_size": 1, "epochs": 2, "precision": "fp32", "device": "cpu"}
    (first,) = notes(folder)["history"]
    train(data, folder, released / "start", resume=True, progress=False, **options)
    assert (notes(folder)["steps"], notes(folder)["history"][0]) == (8, {"epoch": 1} | first)

    train(data, folder, released / "start", resume=True, progress=False, **options)  # and again
    unbroken = released / "after-two-epochs.safetensors"  # what 0.1.0 reaches
    weights = [load_file(each) for each in (folder / "model.safetensors", unbroken)]
    assert_close(*weights, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["gaze", "salvit360"])
@pytest.mark.slow
def test_a_run_from_a_head_that_no_longer_ships_goes_on_with_its_settings(released, name):
    first = load_model(released / "heads" / name)
    model, _, identity = _start(name, None, None, 0, older="anything")
    assert (model.config, identity) == (first.config, fingerprint(first))
