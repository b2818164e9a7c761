"""A map does not depend on how its frame came: in a part, from a buffer, or after a move."""

import errno
from pathlib import Path
from shutil import copy2

import numpy as np
import pytest
import torch

from footage import real, v360, write_video
from salvit360_nb import Predictor, load_model, load_result, predict
from salvit360_nb.cli import main
from salvit360_nb.data.video.opening import open_video
from salvit360_nb.inference.predictor import Settings
from salvit360_nb.metrics import cc
from salvit360_nb.priors import equator_band

QUIET = {"overlay": False, "progress": False}


@pytest.fixture(scope="module", params=["gaze", "paver"])
def predictor(request, tiny):
    return Predictor(load_model("gaze", window=3) if request.param == "gaze" else tiny)


@pytest.mark.parametrize("uneven", [False, True])
def test_a_part_has_the_maps_of_the_whole(tmp_path, pictures, predictor, uneven):
    times = [k / 10 + (k % 3) / 40 * uneven for k in range(20)]
    path = write_video(tmp_path / "a.mp4", pictures, times=times)
    options = {"model": predictor, "fps": 30 if uneven else 8, **QUIET}
    whole, part = predict(path, **options), predict(path, start=1.4, end=1.65, **options)
    kept = (whole.times >= 1.4) & (whole.times < 1.65)
    assert part.times.tolist() == whole.times[kept].tolist() != []
    assert np.array_equal(part.maps, whole.maps[kept])


def test_a_caller_may_reuse_its_buffer(pictures, predictor):
    frames = [torch.tensor(picture).permute(2, 0, 1) for picture in pictures[::3]]
    buffer = torch.empty_like(frames[0])
    reused = torch.stack(list(predictor.stream(buffer.copy_(frame) for frame in frames)))
    assert reused.equal(torch.stack(list(predictor.stream(frames))))


def test_black_frames_get_the_prior(tmp_path, pictures, predictor):
    fade = [(pictures[0] * light).astype("u1") for light in (0, 0.01, 0.5, 1, 1)]
    result = predict(write_video(tmp_path / "a.mp4", fade), model=predictor, fps=10, **QUIET)
    assert abs(result.peaks_deg[:2]).max() < 10
    likeness = cc(torch.tensor(result.maps).float(), equator_band((120, 240)))
    assert likeness[:2].min() > 0.98 and likeness[2:].max() < 0.9


def test_a_moved_video_keeps_its_result_and_its_unfinished_work(tmp_path, clip, monkeypatch):
    (tmp_path / "new").mkdir()
    path, out, model = Path(copy2(clip, tmp_path)), tmp_path / "results", Predictor("equator")
    moments, done = model.moments, []

    def interrupted(video, settings, times):
        done.append(len(times))
        for moment in moments(video, settings, times):
            yield moment
            if not times and moment.time >= 1:
                raise KeyboardInterrupt

    monkeypatch.setattr(model, "moments", interrupted)
    with pytest.raises(KeyboardInterrupt):
        predict(path, out, model=model, **QUIET)
    for folder in (tmp_path / "new", tmp_path):
        path = path.rename(folder / path.name)
        assert len(predict(path, out, model=model, **QUIET).maps) == 16
        assert load_result(out / "clip").run["input"]["path"] == str(path)
    assert done == [0, 9]
    assert [folder.name for folder in out.iterdir()] == ["clip"]


def test_a_finished_result_on_a_read_only_disk(tmp_path, clip, monkeypatch, capsys):
    command = ["predict", str(clip), "-o", str(tmp_path), "--model", "equator", "--no-overlay"]
    assert main(command) == 0

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    for name in ("unlink", "mkdir", "touch", "write_text", "write_bytes", "replace"):
        monkeypatch.setattr(Path, name, refuse)
    assert main(command) == 0
    assert "already done" in capsys.readouterr().err


@pytest.mark.slow
def test_paver_gives_the_same_maps_from_rcmp(tmp_path):
    video, paver = open_video(real("clips/congo.mp4")), Predictor("paver")
    eyes = [f.picture((960, 1920)).permute(1, 2, 0).numpy() for f in video.frames(8, end=1.25)]
    maps = []
    for name, pictures in {"erp": eyes, "rcmp": [v360(e, "rcmp", 960) for e in eyes]}.items():
        video = open_video(write_video(tmp_path / f"{name}.mp4", pictures, rate=8), name, "mono")
        maps.append(torch.stack([m.saliency for m in paver.moments(video, Settings())]))
    print(f"\npaver, RCMP against ERP: CC {cc(*maps).mean():.3f}")
    assert cc(*maps).mean() > 0.92
