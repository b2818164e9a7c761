"""The shipped model on real footage and real gaze. `pytest -s` prints the figures in docs/."""

from collections import defaultdict
from itertools import islice

import av
import numpy as np
import pytest
import torch
from PIL import Image

from footage import real, v360, write_video
from salvit360_nb import Predictor, evaluate, predict
from salvit360_nb.metrics import cc


def maps_of(path, model, **settings):
    result = predict(path, model=model, fps=1, overlay=False, progress=False, **settings)
    return torch.tensor(result.maps).float()


def gaze_score(model):
    scenes = defaultdict(list)
    for path in sorted(real("sphere-gaze/images").glob("*.jpg")):
        truth = np.asarray(Image.open(real("sphere-gaze/maps") / f"{path.stem}.png"), np.float32)
        scenes[path.stem.split("_")[0]].append(cc(maps_of(path, model), torch.tensor(truth)).item())
    scores = [np.mean(frames) for frames in scenes.values()]
    assert len(scores) == 14
    return np.mean(scores)


@pytest.fixture(scope="module")
def paver():
    real("clips")
    return Predictor("paver")


@pytest.fixture(scope="module")
def congo(paver):
    return maps_of(real("clips/congo.mp4"), paver)


@pytest.mark.parametrize("name", ["cubemap", "rcmp", "eac", "tsp"])
def test_other_projections_agree_with_erp(paver, congo, tmp_path, name):
    with av.open(real("clips/congo.mp4")) as file:
        showing = [
            f for i, f in enumerate(islice(file.decode(video=0), 120)) if i in (0, 29, 59, 89, 119)
        ]
    frames = [v360(frame.to_ndarray(format="rgb24")[:540], name, 960) for frame in showing]
    path = write_video(tmp_path / "a.mp4", frames, rate=1)
    agreement = cc(maps_of(path, paver, projection=name), congo[:5]).mean()
    print(f"\n{name} against ERP: CC {agreement:.3f}")
    assert agreement >= (0.85 if name == "tsp" else 0.9)


def test_the_default_precision_keeps_the_maps_of_float32(paver, congo):
    exact = maps_of(real("clips/congo.mp4"), Predictor("paver", precision="fp32"))
    print(f"\n{paver.precision} against fp32: CC {cc(congo, exact).mean():.3f}")
    assert cc(congo, exact).mean() >= 0.98


def test_paver_agrees_with_human_gaze(paver):
    score = gaze_score(paver)
    assert score >= 0.25
    assert evaluate(real("sphere-gaze")).mean["cc"] == pytest.approx(score, abs=1e-3)


def test_the_equator_band_has_its_independently_measured_score():
    report = evaluate(real("sphere-gaze"), "equator")
    assert report.mean["cc"] == pytest.approx(0.382, abs=0.002)
    assert list(report.mean) == ["cc", "kld", "sim"]  # these maps come without fixations
