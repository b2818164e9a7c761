"""`salvit360 evaluate`."""

import json
import shutil

import numpy as np
import pytest
import torch
from scipy import stats

from salvit360_nb import evaluate, predict
from salvit360_nb.cli import main
from salvit360_nb.data.datasets import open_dataset
from salvit360_nb.evaluation.protocols import PROTOCOLS
from salvit360_nb.metrics import cc


def test_scores_are_those_of_the_predicted_maps_on_the_test_split(study, tiny):
    report = evaluate(study, tiny, fps=2)
    expected = []
    for recording in open_dataset(study / "test").recordings:
        result = predict(recording.path, model=tiny, fps=2)
        truths = torch.stack([recording.truth(time).saliency for time in result.times])
        expected.append(cc(torch.tensor(result.maps), truths).mean().item())
    assert [video["model"]["cc"] for video in report.videos.values()] == pytest.approx(
        expected, abs=1e-3
    )
    interval = stats.t.interval(0.95, 1, np.mean(expected), stats.sem(expected))
    assert report.interval["cc"] == pytest.approx(interval, abs=0.01)
    assert report.equator["mean"] == pytest.approx(evaluate(study, "equator", fps=2).mean)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_json_is_one_object_that_names_its_method(study, protocol, capsys):
    options = ["--model=equator", f"--protocol={protocol}", "--fps=1", "--sigma=7", "--json"]
    assert main(["evaluate", str(study), *options]) == 0
    report = json.loads(capsys.readouterr().out)
    assert list(report["mean"]) == ["cc", "kld", "sim", "nss", "auc_judd", "auc_borji"]
    assert (report["protocol"], report["sigma_deg"]) == (protocol, 7)
    assert tuple(report["size"]) == PROTOCOLS[protocol].size


def test_frames_without_gaze_are_skipped_and_videos_without_it_are_named(clip, tmp_path, capsys):
    for name in ("seen", "unseen"):
        shutil.copy(clip, tmp_path / f"{name}.mp4")
    (tmp_path / "seen.csv").write_text("time,lon,lat,duration\n0.5,30,0,0.5")
    report = evaluate(tmp_path, "equator")
    assert (report.videos["seen"]["frames"], report.interval) == (4, {})
    assert "left out unseen" in str(report)

    (tmp_path / "seen.csv").unlink()
    capsys.readouterr()
    assert main(["evaluate", str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "no gaze or maps" in line
