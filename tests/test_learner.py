"""What a fastai user calls, and that a trained model is the one that was measured."""

import json
import shutil
from dataclasses import dataclass

import pytest
import torch
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from torch import nn
from torch.testing import assert_close

from salvit360_nb import evaluate, load_model, train
from salvit360_nb.data.datasets import write_simulated_study
from salvit360_nb.gaze.model import GazeConfig, GazeModel
from salvit360_nb.geometry.projections import ERP
from salvit360_nb.geometry.resampling import convert
from salvit360_nb.metrics import cc
from salvit360_nb.models.interface import SaliencyModel
from salvit360_nb.paver.model import Paver, PaverConfig
from salvit360_nb.priors import blur_and_bias
from salvit360_nb.salvit.model import SalViT360, SalViTConfig
from salvit360_nb.training.learners import make_learner

# isort: split
from fastai.callback.all import (
    Callback,
    CSVLogger,
    EarlyStoppingCallback,
    GradientAccumulation,
    GradientClip,
    ReduceLROnPlateau,
    SaveModelCallback,
    ShortEpochCallback,
)

pytestmark = pytest.mark.filterwarnings("ignore:no epoch beat")
QUICK = {"batch_size": 2, "turns": 1, "device": "cpu", "precision": "fp32", "progress": False}


def plain(norm=nn.BatchNorm2d):
    torch.manual_seed(0)
    model = nn.Sequential(norm(3), nn.Conv2d(3, 1, 1), nn.Softplus())
    model.input_size = (16, 32)
    return model


TINY_VIT = {"backbone": "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "layers": (1, 2)}
KINDS = {
    "plain": plain,
    "gaze": lambda: GazeModel(GazeConfig(**TINY_VIT, height=64, window=2), pretrained=False),
    "salvit360": lambda: SalViT360(
        SalViTConfig(side=32, dim=16, depth=1, window=2, fps=4), pretrained=False
    ),
    "paver": lambda: Paver(PaverConfig("vit-ti16", height=32, window=2), pretrained=False),
}


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    """Simulated gaze on half a second: two scenes to train on, and one to validate."""
    folder = tmp_path_factory.mktemp("short")
    for split, seeds in [("train", range(2)), ("valid", range(2, 3))]:
        write_simulated_study(folder / split, seeds, seconds=0.5)
    return folder


def notes(folder):
    return json.loads((folder / "config.json").read_text())["notes"]


def state(learn):
    return {name: weight.clone() for name, weight in learn.model.state_dict().items()}


@pytest.mark.parametrize("kind", KINDS)
def test_each_fastai_call_works_on_each_kind_of_model(kind, short, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    learn = make_learner(KINDS[kind](), short, mirror=False, patience=None, lr=1e-3, **QUICK)
    model, plan, start = learn.saliency_model, learn.follow_plan.plan, state(learn)
    model.untrained = True

    assert len(learn.dls.show_batch().axes) == 2
    assert len(learn.show_results(max_n=1).axes) == 2
    assert "Total trainable params" in learn.summary()
    assert 0 < learn.lr_find(num_it=8, stop_div=False).valley < 10
    loss, score, *_ = learn.validate()
    maps, truth, losses = learn.get_preds(with_loss=True)
    assert_close(truth, torch.stack([learn.dls.valid_ds[i, 0][1] for i in range(len(truth))]))
    assert maps.shape == (len(learn.dls.valid_ds), 120, 240)
    assert (losses.mean(), cc(maps, truth).mean()) == pytest.approx((loss, score), abs=1e-3)
    assert_close(state(learn), start, rtol=0, atol=0)
    assert (plan.step, learn.keep_best.history, learn.opt) == (0, [], None)
    assert model.untrained and not model.trained_on and not list(tmp_path.iterdir())

    seen = set()
    for layer in learn.model.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.register_forward_hook(lambda layer, given, output: seen.add(output.dtype))
    watch = Callback(after_loss=lambda callback: seen.add(("loss", callback.loss.dtype)))
    for switch, fit, half in [
        (learn.to_bf16, learn.fit, {torch.bfloat16}),
        (lambda: learn.to_fp16(init_scale=16), learn.fit, {torch.float16}),
        (learn.to_fp32, learn.fit_one_cycle, set()),
    ]:
        seen.clear()
        before = state(learn)
        assert switch() is learn
        fit(1, cbs=watch)
        assert seen - {torch.float32} == half | {("loss", torch.float32)}
        assert any(not weight.equal(before[name]) for name, weight in state(learn).items())
    assert [row["epoch"] for row in learn.keep_best.history] == [0, 1, 2, 3]
    assert not model.untrained and len(model.trained_on) == 2

    learn.validate()
    curves = learn.recorder.plot_loss(skip_start=0, ax=Figure().add_subplot()).lines
    assert [len(curve.get_xdata()) for curve in curves] == [plan.per_epoch, 1]
    with pytest.raises(NotImplementedError, match="save_model"):
        learn.export()
    plt.close("all")


def test_fastais_callbacks_work_and_name_epochs_as_the_table_does(short, tmp_path, capsys):
    learn = make_learner(plain(), short, patience=None, **QUICK | {"progress": True})
    learn.path = tmp_path
    learn.fit(1, cbs=ShortEpochCallback(0.3))
    callbacks = [CSVLogger(), SaveModelCallback(), GradientClip(), GradientAccumulation(4)]
    callbacks += [ReduceLROnPlateau(min_delta=9), EarlyStoppingCallback(min_delta=9)]
    learn.fit(5, cbs=callbacks)
    rows = (tmp_path / "history.csv").read_text().splitlines()
    assert [row.split(",")[0] for row in rows] == ["epoch", "2", "3"]
    assert [row["epoch"] for row in learn.keep_best.history] == [0, 1, 2, 3]
    assert "No improvement since epoch 2" in capsys.readouterr().out


def test_a_search_for_a_rate_that_diverges_or_is_interrupted_changes_nothing(short):
    def interrupt(callback):
        if callback.train_iter == 3:
            raise KeyboardInterrupt

    searched, direct = (make_learner(plain(), short, **QUICK) for _ in range(2))
    searched.fit(1)
    searched.lr_find(end_lr=1e30, num_it=20, stop_div=False, suggest_funcs=None, show_plot=False)
    with searched.added_cbs(Callback(after_batch=interrupt)), pytest.raises(KeyboardInterrupt):
        searched.lr_find()
    searched.fit(1)
    direct.fit(2)
    assert_close(state(searched), state(direct), rtol=0, atol=0)
    assert searched.keep_best.history == direct.keep_best.history


def test_a_fit_keeps_a_start_that_it_cannot_beat_and_the_next_trains_at_its_own_rate(short):
    learn = make_learner(plain(nn.InstanceNorm2d), short, lr_decay=0.5, **QUICK)
    start, loss = state(learn), learn.validate()[0]
    uphill = Callback(before_backward=lambda c: setattr(c.learn, "loss_grad", -c.loss_grad))
    with pytest.warns(UserWarning, match="no epoch beat the starting head"):
        learn.fit(9, 0.1, cbs=uphill)
    assert [row["epoch"] for row in learn.keep_best.history] == [0, 1, 2]
    assert learn.keep_best.history[0]["valid_loss"] == loss == learn.validate()[0]
    assert_close(state(learn), start, rtol=0, atol=0)
    learn.fit(2, 1e-4)
    assert learn.recorder.lrs == [1e-4] * 4 + [5e-5] * 4


def test_a_resumed_run_reports_the_losses_of_an_unbroken_one(short, tmp_path):
    options = QUICK | {"lr": 0.1, "lr_decay": 0.5, "precision": "fp16"}  # with the loss scale
    train(short, tmp_path / "whole", plain(), epochs=2, **options)
    for steps in (6, 8):
        train(short, tmp_path / "parts", plain(), steps=steps, resume=True, **options)
    assert notes(tmp_path / "parts") == notes(tmp_path / "whole")


def test_the_training_loss_is_the_mean_of_its_epoch(short):
    learn, losses = make_learner(plain(), short, lr=0.1, **QUICK), []
    learn.fit(2, cbs=Callback(after_step=lambda callback: losses.append(callback.loss.item())))
    assert learn.keep_best.history[2]["train_loss"] == pytest.approx(sum(losses[4:]) / 4)


def test_a_checkpoint_trained_without_the_prior_scores_as_training_reported(short, tmp_path):
    @dataclass(frozen=True)
    class Config:
        horizon: float = 0.6

    class Banded(SaliencyModel):
        def __init__(self, horizon=0.6):
            super().__init__()
            self.config, self.look = Config(horizon), nn.Conv2d(3, 1, 1)

        def encode(self, frames, projection=ERP):
            return convert(frames, (16, 32), projection) / 255

        def decode(self, features, size=(120, 240), prior=True):
            maps = self.look(features).exp()[:, 0]
            return blur_and_bias(maps, size, 0, prior * self.config.horizon)

    model = Banded()
    for epochs in (1, 2):  # the same object resumes, though its config has changed
        train(short, tmp_path, model, epochs=epochs, prior=False, resume=True, **QUICK)
    assert json.loads((tmp_path / "config.json").read_text())["config"] == {"horizon": 0}
    reported = notes(tmp_path)["history"][notes(tmp_path)["kept_epoch"]]["cc"]
    scored = evaluate(short / "valid", model, progress=False).mean["cc"]
    assert scored == pytest.approx(reported, abs=0.01)


@pytest.mark.slow
def test_gaze_trained_without_the_prior_loads_without_it(short, tmp_path):
    config = {"height": 56, "window": 2}
    train(short, tmp_path, "gaze", epochs=1, prior=False, config=config, **QUICK)
    reported = notes(tmp_path)["history"][notes(tmp_path)["kept_epoch"]]["cc"]
    scored = evaluate(short / "valid", tmp_path, precision="fp32", progress=False).mean["cc"]
    assert load_model(tmp_path).config.horizon == 0
    assert scored == pytest.approx(reported, abs=0.02)


@pytest.mark.filterwarnings("ignore:.*its times cover only")
def test_one_scene_trains_and_a_study_with_no_clips_is_told_why(short, tmp_path):
    with pytest.warns(UserWarning, match="nothing to validate on"):
        learn = make_learner(plain(), short / "valid", **QUICK)
    learn.fit(2)
    assert [list(row) for row in learn.keep_best.history] == [["epoch", "train_loss"]] * 2
    assert len(learn.recorder.plot_loss(0, ax=Figure().add_subplot()).lines[0].get_xdata()) == 4
    with pytest.raises(ValueError, match="nothing to validate on; put a video in valid/"):
        learn.validate()

    shutil.copytree(short / "valid", tmp_path / "test")
    with pytest.raises(ValueError, match=r"every usable video, such as .*scene-2.* is in valid/"):
        make_learner(plain(), tmp_path, **QUICK)
    (tmp_path / "test/scene-2.csv").write_text("time,lon,lat,duration\n0.01,0,0,0.01")
    with pytest.raises(ValueError, match="the gaze of scene-2 falls on none of the frames"):
        make_learner(KINDS["salvit360"](), tmp_path / "test", stride=1, **QUICK)
