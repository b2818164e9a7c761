"""Models count time in seconds, so that the rate of the maps does not change them."""

import pytest
import torch

from salvit360_nb import Predictor, load_model, predict
from salvit360_nb.data.synthetic import Scene
from salvit360_nb.memory import MemoryConfig
from salvit360_nb.metrics import cc
from salvit360_nb.models.interface import Recent
from salvit360_nb.salvit.model import SalViT360, SalViTConfig
from salvit360_nb.training.learners import make_learner


def steps(times, window=4):
    recent = Recent(window, 8)
    return [recent.add(time, time) for time in times][-1]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([0], [0]),
        ([k / 8 for k in range(9)], [0.625, 0.75, 0.875, 1]),
        ([k / 32 for k in range(33)], [0.625, 0.75, 0.875, 1]),
        ([0.5, 0.75, 1], [0.75, 1, 1]),
        ([0, 1], [1]),  # too long ago
        ([5, 5.125, 0], [0]),  # the clock began again
    ],
)
def test_each_step_takes_the_nearest_frame(times, expected):
    assert steps(times) == expected


@pytest.mark.parametrize("name", ["gaze", "salvit360"])
@pytest.mark.slow
def test_the_rate_does_not_change_the_maps(name, tmp_path):
    path = Scene(size=(224, 448)).save(tmp_path / "a.mp4", seconds=1.25, fps=16)
    options = {"model": Predictor(name), "prior": False, "overlay": False, "progress": False}
    slow, usual, fast = (torch.tensor(predict(path, fps=f, **options).maps) for f in (4, 8, 16))
    assert cc(fast[::2], usual).min() > 0.9999
    assert cc(slow, usual[::2]).min() > 0.95


@pytest.mark.slow
def test_a_stream_takes_the_times_of_its_frames():
    predictor, times = Predictor(), [k / 16 for k in range(5)]
    frames = Scene(size=(224, 448)).frames(times)
    *_, expected = predictor.stream(frames[::2])
    (*_, told), (*_, untold) = (predictor.stream(frames, times=t) for t in (times, None))
    assert torch.allclose(told, expected, atol=1e-3) and not torch.allclose(untold, told, atol=1e-2)
    with pytest.raises(ValueError, match="one for each frame"):
        list(predictor.stream(frames, times=times[:2]))


@pytest.mark.slow
def test_the_memory_of_salvit360_is_a_setting():
    assert load_model("salvit360", memory={"fade": 2.0}).config.memory == MemoryConfig(fade=2)
    assert load_model("salvit360", memory=None).memory < load_model("salvit360").memory
    with pytest.raises(ValueError, match="memory"):
        load_model("salvit360", memory={"fade": -1.0})


@pytest.mark.slow
def test_a_video_slower_than_the_model_trains_on_the_clips_that_prediction_sees(study):
    torch.manual_seed(0)
    model = SalViT360(SalViTConfig(side=32, dim=16, depth=1, window=4, fps=48), pretrained=False)
    learn = make_learner(model, study, vac="none", precision="fp32", device="cpu", progress=False)
    clips = learn.dls.valid_ds
    (features,), *_ = clips[5, 0]
    first, second, third, fourth = features["tokens"]  # frames are three steps apart
    assert first.equal(second) and third.equal(fourth) and not first.equal(fourth)
