"""The shipped models on real footage and real gaze. `pytest -rP` prints the figures in docs/."""

from collections import defaultdict
from itertools import islice

import av
import numpy as np
import pytest
import torch
from PIL import Image

from footage import real, v360, write_video
from salvit360_nb import Predictor, evaluate, predict
from salvit360_nb.data.gaze import Gaze
from salvit360_nb.data.recordings import DataSet, Recording
from salvit360_nb.data.video.opening import open_video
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


@pytest.fixture(scope="module", params=["gaze", "salvit360", "paver"])
def shipped(request):
    real("clips")
    return Predictor(request.param)


def name_of(predictor):
    return predictor.record["name"]


@pytest.fixture(scope="module")
def congo(shipped):
    return maps_of(real("clips/congo.mp4"), shipped, end=5, prior=False)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """The same five frames of one eye, in each other projection."""
    with av.open(real("clips/congo.mp4")) as file:
        frames = enumerate(islice(file.decode(video=0), 120))
        eyes = [f.to_ndarray(format="rgb24")[:540] for i, f in frames if i in (0, 29, 59, 89, 119)]
    folder = tmp_path_factory.mktemp("projections")
    return {
        name: write_video(folder / f"{name}.mp4", [v360(eye, name, 960) for eye in eyes], rate=1)
        for name in ("cubemap", "rcmp", "eac", "tsp")
    }


def test_other_projections_agree_with_erp(shipped, congo, converted):
    for name, path in converted.items():
        agreement = cc(maps_of(path, shipped, projection=name, prior=False), congo).mean()
        print(f"\n{name_of(shipped)}, {name} against ERP: CC {agreement:.3f}")
        assert agreement >= (0.85 if name == "tsp" else 0.9)


def test_the_default_precision_keeps_the_maps_of_float32(shipped, congo):
    reference = Predictor(name_of(shipped), precision="fp32")
    agreement = cc(congo, maps_of(real("clips/congo.mp4"), reference, end=5, prior=False)).mean()
    print(f"\n{name_of(shipped)}, {shipped.precision} against fp32: CC {agreement:.3f}")
    assert agreement >= 0.98


def test_it_agrees_with_human_gaze(shipped):
    score = gaze_score(shipped)
    print(f"\n{name_of(shipped)} against people: CC {score:.3f}")
    assert score >= {"gaze": 0.58, "salvit360": 0.52, "paver": 0.25}[name_of(shipped)]
    if name_of(shipped) == "gaze":
        assert evaluate(real("sphere-gaze")).mean["cc"] == pytest.approx(score, abs=1e-3)


@pytest.mark.parametrize(("name", "least"), [("gaze", 0.95), ("salvit360", 0.9)])
def test_turning_or_mirroring_a_panorama_does_the_same_to_its_map(name, least):
    paths = sorted(real("panoramas").glob("*.jpg"))
    model, scores = Predictor(name).model, defaultdict(list)
    for path in paths:
        picture = next(open_video(path).frames(1)).picture((360, 720))
        variants = [picture, picture.roll(201, -1), picture.flip(-1)]  # 100.5°: no whole patch
        plain, turned, mirrored = (
            model.decode(model.encode(v[None]), prior=False) for v in variants
        )
        scores["turned"].append(cc(plain.roll(67, -1), turned).item())
        scores["mirrored"].append(cc(plain.flip(-1), mirrored).item())
    for change, values in scores.items():
        print(f"\n{name}, {change}: CC {np.mean(values):.3f}, at least {min(values):.3f}")
        assert np.mean(values) >= least


def test_gaze_keeps_its_peak_on_the_gorillas():
    peaks = predict(real("clips/congo.mp4"), overlay=False, progress=False).peaks_deg
    assert peaks[:, 0].max() < -85  # they walk from -100° to the seam; a film crew hides at 26°
    assert abs(peaks[:, 1]).max() < 30


def test_maps_of_heads_beat_the_band_in_the_lobby():
    logs = sorted(real("sphere-heads/lobby/logs").glob("*.csv"))
    rows = [np.insert(np.loadtxt(log, delimiter=","), 0, k, 1) for k, log in enumerate(logs)]
    viewer, time, *_, x, y, z = np.concatenate(rows)[np.concatenate(rows)[:, 1] < 60].T
    heads = Gaze.of(viewer, time, np.degrees(np.arctan2(x, z)), np.degrees(np.arcsin(y)))
    path, how = real("sphere-heads/lobby/lobby.mp4"), {"sigma_deg": 7, "target": "head"}
    lobby = DataSet("lobby", [Recording("lobby", path, read_gaze=lambda _: heads, **how)])
    report = evaluate(lobby, progress=False)
    ours, band = report.mean["cc"], report.equator["mean"]["cc"]
    print(f"\ngaze against heads in the lobby: CC {ours:.3f}, and the band {band:.3f}")
    assert ours >= band + 0.04


def test_the_equator_band_has_its_independently_measured_score():
    report = evaluate(real("sphere-gaze"), "equator")
    assert report.mean["cc"] == pytest.approx(0.382, abs=0.002)
    assert list(report.mean) == ["cc", "kld", "sim"]  # these maps come without fixations
