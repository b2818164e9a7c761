"""A checkpoint runs at the rate at which it was trained, unless told otherwise."""

import json

import pytest

from salvit360_nb import predict, quality, reframe
from salvit360_nb.cli import main
from salvit360_nb.inference.predictor import Predictor
from salvit360_nb.priors import Equator


class Slow(Equator):
    fps = 3.0


@pytest.mark.parametrize(("told", "rate"), [({}, 3), ({"fps": 5}, 5)])
def test_predict_and_quality(clip, told, rate):
    result = predict(clip, model=Slow(), overlay=False, progress=False, **told)
    assert (len(result.maps), result.run["settings"]["fps"]) == (2 * rate, rate)
    report = quality(clip, clip, model=Slow(), metrics="psnr", progress=False, **told)
    assert report.weights["fps"] == rate


def test_reframe(clip, tmp_path):
    class Counting(Predictor):
        def moments(self, *args):
            for moment in super().moments(*args):
                times.append(moment.time)
                yield moment

    times = []
    reframe(clip, tmp_path / "out.mp4", size=64, model=Counting(Slow()), progress=False)
    assert times == pytest.approx([k / 3 for k in range(6)])


def test_the_command_line(clip, tmp_path, monkeypatch):
    monkeypatch.setattr(Equator, "fps", 3.0)
    assert main(["predict", str(clip), "-o", str(tmp_path), "--model", "equator"]) == 0
    assert json.loads((tmp_path / "clip/run.json").read_text())["settings"]["fps"] == 3
