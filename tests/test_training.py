"""The Learners, the feature cache, and whole runs."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from footage import torchrun, v360, write_video
from salvit360_nb import evaluate, load_model, load_result, train
from salvit360_nb.cli import main
from salvit360_nb.data.datasets import open_dataset
from salvit360_nb.data.storage import reserving
from salvit360_nb.geometry.resampling import convert
from salvit360_nb.geometry.tangent import TEN_VIEWS
from salvit360_nb.paver.model import Paver, PaverConfig
from salvit360_nb.training import run as runs
from salvit360_nb.training.clips import FeatureCache
from salvit360_nb.training.learners import make_learner

BIN = Path(sys.executable).parent
SMALL = {"side": 32, "dim": 16, "depth": 1, "window": 2, "fps": 4}
QUICK = {"batch_size": 2, "lr": 1e-3, "device": "cpu", "precision": "fp32", "progress": False}
FLAGS = [f"--set={name}={value}" for name, value in SMALL.items()]
FLAGS += ["--model=salvit360-paper", "--lr=1e-3", "--device=cpu", "--precision=fp32"]


def salvit(**changes):
    torch.manual_seed(0)
    return load_model("salvit360-paper", **SMALL | changes)


def paver():
    torch.manual_seed(0)
    return Paver(PaverConfig("vit-ti16", height=64))


def notes(folder):
    return json.loads((folder / "config.json").read_text())["notes"]


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("build", [salvit, paver])
def test_training_changes_the_head_alone_and_lowers_the_unseen_loss(build, precision, study):
    model = build()
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    learn = make_learner(model, study, lr=3e-4, precision=precision)
    first = learn.validate()[0]
    learn.fit(3)
    assert learn.validate()[0] < first
    assert {"cc", "kld", "sim", "nss"} <= set(learn.keep_best.history[2])
    changed = {k for k, weight in model.state_dict().items() if not weight.cpu().equal(before[k])}
    assert changed == set(model.head_state())
    assert not model.untrained


def test_the_defaults_are_the_papers(study):
    for model, expected in [(salvit(), (16, 1e-5, 0.01)), (paver(), (1, 2e-7, 0))]:
        learn = make_learner(model, study)
        learn.create_opt()
        assert (learn.follow_plan.plan.batch_size, learn.lr, learn.opt.hypers[0]["wd"]) == expected
        assert {r.split for r in learn.dls.train.dataset.recordings} == {"train"}


@pytest.mark.parametrize("vac", ["shift", "wider", "count", "none"])
def test_each_kind_of_vac_trains(study, vac):
    learn = make_learner(salvit(), study, vac=vac, vac_mask=vac != "wider", **QUICK)
    learn.fit(1)
    assert (learn.keep_best.history[0].get("disagree", 0) > 0) == (vac != "none")


@pytest.mark.filterwarnings("error")
def test_paver_trains_on_one_unlabelled_video_and_salvit360_says_why_not(clip):
    learn = make_learner(paver(), clip.parent)
    learn.fit(1)
    assert list(learn.keep_best.history[0]) == ["train_loss"]
    with pytest.raises(ValueError, match=r"no gaze to train on.*model='paver'"):
        make_learner(salvit(), clip.parent)


def test_training_sees_the_features_that_prediction_does(study):
    model = salvit()
    clips = make_learner(model, study, **QUICK).dls.valid.dataset
    recording, last = clips.ends[2]
    size = recording.video.projection.working_size(recording.video.size, model.step)
    frames = {frame.time: frame.picture(size) for frame in recording.video.frames(4)}
    grids = model.encode(torch.stack([frames[last - 0.25], frames[last]]))
    features = clips[2, 0][0][0]
    assert_close(features["tokens"], grids.mean((-2, -1)).half())
    assert_close(features["grids"], grids[-1].half())


def test_every_variant_keeps_the_gaze_on_its_subject(tmp_path, pictures):
    picture = pictures[0] // 4
    picture[64:72, 320:328] = 255  # longitude 47.8°, latitude 42.2°
    write_video(tmp_path / "a.mp4", [v360(picture, "eac", 512)] * 10)
    (tmp_path / "a.csv").write_text("time,lon,lat,duration\n0,47.8,42.2,1")
    data = open_dataset(tmp_path, projection="eac")
    clips, seen = make_learner(salvit(side=64), data, **QUICK).dls.train.dataset, set()
    for variant in range(8):
        frame, (_, truth, fixations) = clips.frames(0, variant)[-1], clips[0, variant]
        bright = convert(frame, (120, 240)).sum(0)
        assert bright[fixations > 0] > 0.8 * bright.max()
        assert truth[fixations > 0] > 0.95 * truth.max()
        seen.add(fixations.argmax().item())
    assert len(seen) == 8


def test_the_cache_is_shared_only_where_features_are_the_same(study, tmp_path):
    data = shutil.copytree(study / "train", tmp_path / "data")

    def new_entries(model=None, variant=0, **options):
        before = len(list(tmp_path.glob("cache/*")))
        cache, options = FeatureCache(tmp_path / "cache"), {"turns": 1, "mirror": False} | options
        learn = make_learner(model or salvit(), data, cache=cache, **QUICK | options)
        learn.dls.train.dataset[0, variant]
        return len(list(tmp_path.glob("cache/*"))) - before

    assert new_entries() == 2
    assert new_entries() == new_entries(salvit(depth=2, attention="joint"), vac="none", lr=1) == 0
    assert new_entries(salvit(window=3)) == 0
    other_encoder = salvit()
    other_encoder.encoder.network.bn1.running_mean += 1
    for model in [
        salvit(side=40),
        salvit(views=TEN_VIEWS),
        salvit(fps=8),
        other_encoder,
    ]:
        assert new_entries(model) == 2
    assert new_entries(variant=1, mirror=True) == new_entries(precision="bf16") == 2
    assert new_entries(variant=1, turns=2) == 4  # both copies
    shutil.copy(data / "scene-1.mp4", data / "scene-0.mp4")
    assert new_entries() == 2


def test_a_full_or_damaged_cache_changes_nothing(study, tmp_path):
    def result(cache):
        learn = make_learner(salvit(), study, cache=cache, **QUICK)
        learn.fit(2)
        return learn.keep_best.history

    expected = result(FeatureCache(gigabytes=0))
    assert result(FeatureCache(tmp_path, gigabytes=1e-3)) == expected
    assert 0 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1e6
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:900])
    assert result(FeatureCache(tmp_path)) == expected


def test_early_stopping_ends_on_the_best_epoch(study):
    learn = make_learner(salvit(), study, **QUICK | {"lr": 0.05})
    learn.fit(40)
    losses = [row["valid_loss"] for row in learn.keep_best.history]
    assert losses.index(min(losses)) == len(losses) - 3
    assert learn.validate()[0] == pytest.approx(min(losses))


def test_a_killed_run_resumes_to_the_same_weights(study, tmp_path):
    arguments = ["train", str(study), "--epochs=6", "--batch-size=1", *FLAGS, "-o"]
    assert main([*arguments, str(tmp_path / "whole")]) == 0

    killed = tmp_path / "killed"
    with subprocess.Popen(
        [BIN / "salvit360", *arguments, killed], stderr=subprocess.DEVNULL
    ) as run:
        while run.poll() is None and not (killed / "training-state.safetensors").exists():
            time.sleep(0.01)
        run.kill()
    assert not (killed / "config.json").exists()
    assert main([*arguments, str(killed)]) == 1
    assert main([*arguments, str(killed), "--resume", "--seed=1"]) == 1
    assert main([*arguments, str(killed), "--resume"]) == 0
    assert_close(weights(killed), weights(tmp_path / "whole"))
    assert not (killed / "feature-cache").exists()


def test_steps_count_from_the_start_and_resume_within_an_epoch(study, tmp_path):
    options = {
        "model": "salvit360-paper",
        "config": SMALL,
        **QUICK,
        "batch_size": 1,
        "lr": 0.1,
    }  # the loss jumps about
    options["lr_decay"] = 0.9
    train(study, tmp_path / "whole", steps=5, **options)
    for steps in (1, 2, 3, 4, 5, 5):
        train(study, tmp_path / "parts", steps=steps, resume=True, **options)
    assert notes(tmp_path / "parts")["steps"] == 5
    assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"))


def test_a_run_does_not_resume_on_changed_gaze(study, tmp_path):
    data = shutil.copytree(study, tmp_path / "data")
    train(data, tmp_path / "run", "salvit360-paper", steps=1, config=SMALL, **QUICK)
    shutil.copy(data / "valid/scene-2.csv", data / "valid/scene-3.csv")
    with pytest.raises(ValueError, match="another data set"):
        train(
            data, tmp_path / "run", "salvit360-paper", steps=2, resume=True, config=SMALL, **QUICK
        )


def test_a_run_resumes_only_with_what_its_options_came_to(study, tmp_path):
    def run(precision="fp32", **layout):
        data, options = open_dataset(study, **layout), QUICK | {"precision": precision}
        train(data, tmp_path, "salvit360-paper", steps=1, resume=True, config=SMALL, **options)

    run()
    before = (tmp_path / "training-state.safetensors").read_bytes()
    for option, was, value in [
        ("projection", "erp", "eac"),
        ("stereo", "mono", "tb"),
        ("precision", "fp32", "bf16"),
    ]:
        with pytest.raises(ValueError, match=f"started with `{option}='{was}'`, not {value};"):
            run(**{option: value})
    assert (tmp_path / "training-state.safetensors").read_bytes() == before
    run(projection="erp", stereo="mono")


def test_a_second_run_is_refused_for_as_long_as_the_first_lasts(study, tmp_path, monkeypatch):
    options = {"steps": 1, "config": SMALL, "overwrite": True, **QUICK}
    refused = []

    def with_a_rival(call):
        def first(*arguments, **keywords):
            with pytest.raises(OSError, match="run: another run is writing it"):
                train(study, tmp_path / "run", "equator", **options)
            refused.append(call.__name__)
            return call(*arguments, **keywords)

        return first

    for name in ("load_model", "save_model", "show_predictions"):
        monkeypatch.setattr(runs, name, with_a_rival(getattr(runs, name)))
    train(study, tmp_path / "run", "salvit360-paper", **options)
    assert refused == ["load_model", "save_model", "show_predictions"]
    assert not list(tmp_path.rglob(".*"))


def test_two_processes_are_refused_a_folder_that_is_in_use(study, tmp_path):
    with reserving(tmp_path):
        done = torchrun("train", study, "--steps=1", *FLAGS, "-o", tmp_path)
    assert done.returncode != 0
    assert "another run is writing it" in done.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_run_that_cannot_start_leaves_no_folder(study, tmp_path):
    with pytest.raises(FileNotFoundError, match="no such model"):
        train(study, tmp_path / "run", "gase")
    assert not list(tmp_path.iterdir())


def test_a_newer_or_cut_training_state_is_refused_by_name(study, tmp_path):
    state = tmp_path / "training-state.safetensors"
    save_file({"x": torch.zeros(99)}, state, {"format_version": "2"})
    for message in ("format version 2 is newer", "damaged"):
        with pytest.raises(ValueError, match=f"{state.name}: {message}"):
            train(study, tmp_path, "salvit360-paper", steps=1, resume=True, config=SMALL, **QUICK)
        state.write_bytes(state.read_bytes()[:200])


def test_training_replaces_neither_its_model_nor_a_users_picture(study, tiny, tmp_path):
    start = shutil.copytree(tiny, tmp_path / "start")
    with pytest.raises(FileExistsError, match="is the model to start from"):
        train(study, start, start, steps=1, overwrite=True)
    (tmp_path / "predictions.jpg").write_text("mine")
    with pytest.raises(FileExistsError, match="not from a run of ours"):
        train(study, tmp_path, start, steps=1, overwrite=True)


def test_the_head_stays_on_the_chosen_device(study, monkeypatch):
    monkeypatch.setattr("fastai.callback.core.default_device", lambda: torch.device("meta"))
    learn = make_learner(salvit(), study, **QUICK)
    learn.fit(0)
    assert next(learn.model.parameters()).device.type == "cpu"


def test_a_model_remembers_what_a_learner_trained_it_on(study):
    model = salvit()
    make_learner(model, study / "train", **QUICK).fit(1)
    assert list(evaluate(study / "train", model).left_out) == ["scene-0"]


def test_two_processes_train_and_score_as_one_with_both_batches(study, tmp_path):
    arguments = [
        "train",
        str(study),
        "--epochs=2",
        "--set=dropout=0",
        *FLAGS,
        "--set=window=3",
        "-o",
    ]
    assert main([*arguments, str(tmp_path / "one"), "--batch-size=2"]) == 0

    done = torchrun(*arguments, tmp_path / "two", "--batch-size=1")
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == [str(tmp_path / "two")]

    one, two = (notes(tmp_path / name)["history"] for name in ("one", "two"))
    assert len(two) == 2
    for row, expected in zip(two, one, strict=True):  # three clips, so the shares are uneven
        assert row == pytest.approx(expected, abs=2e-3)
    assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=5e-4, rtol=0)


def test_scoring_leaves_out_what_a_checkpoint_or_its_parent_trained_on(study, tiny, tmp_path):
    first = train(study / "train", tmp_path / "first", tiny, steps=1, progress=False)
    second = train(study / "test", tmp_path / "second", first, steps=1, progress=False)
    data = shutil.copytree(study / "train", tmp_path / "data")
    for ending in ("mp4", "csv"):
        (data / f"scene-0.{ending}").rename(data / f"renamed.{ending}")
    report = evaluate(data, second, fps=1)
    assert (list(report.videos), list(report.left_out)) == (["scene-1"], ["renamed"])


def test_the_paper_model_trains_on_the_synthetic_set_and_predicts(clip, tmp_path):
    model = str(tmp_path / "model")
    assert (
        main(["train", "synthetic", "--model", "salvit360-paper", "--steps", "2", "-o", model]) == 0
    )
    assert main(["predict", str(clip), "--model", model, "--fps", "2", "-o", str(tmp_path)]) == 0
    assert load_result(tmp_path / "clip").maps.astype(float).std() > 0
    assert "simulated" in notes(tmp_path / "model")["data"]
    shutil.rmtree(model)  # half a gigabyte
