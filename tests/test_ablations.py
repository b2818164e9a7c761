"""Every row of the ablation tables in docs/models.md runs from the command line."""

import json
import re
from pathlib import Path

import pytest
import timm
import torch

from salvit360_nb import load_model, load_result
from salvit360_nb.cli import main
from salvit360_nb.data.datasets import write_simulated_study
from salvit360_nb.training.learners import make_learner

DOCS = (Path(__file__).parents[1] / "docs" / "models.md").read_text(encoding="utf-8")
TINY = {
    "SalViT360": "--model salvit360-paper --set side=32 --set dim=16 --set depth=1",
    "PAVER": "--model paver-paper --set height=32",
}
QUICK = ["--device=cpu", "--precision=fp32"]


def rows(paper):
    """Each row's name, and its options for training and for scoring."""
    table = re.search(rf"^\| {paper}'s table .*\n.*\n((?:\|.*\n)+)", DOCS, re.MULTILINE)[1]
    return [[cell.strip("` ") for cell in line.split("|")[2:5]] for line in table.splitlines()]


@pytest.fixture(autouse=True)
def thin_backbones(monkeypatch):
    """The architecture that was named, but narrow and with random weights."""

    def load_backbone(name, _folder, _pretrained, size):
        thin = {"channels": (8, 8, 8, 16)}
        if name.startswith("vit"):
            thin = {"img_size": size, "depth": 1, "embed_dim": 16, "num_heads": 2}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return timm.create_model(name, num_classes=0, **thin).requires_grad_(False).eval()

    for module in ("salvit.model", "paver.encoder"):
        monkeypatch.setattr(f"salvit360_nb.{module}.load_backbone", load_backbone)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    for seed, split in enumerate(["train", "valid", "test"]):
        write_simulated_study(folder / split, range(seed, seed + 1), seconds=0.25)
    return folder


def train(data, folder, options):
    short = ["--set=window=2", "--stride=2", "--batch-size=1", "--steps=1", *QUICK]
    assert main(["train", str(data), "-o", str(folder), *options.split(), *short]) == 0
    return json.loads((folder / "config.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(("paper", "count"), [("SalViT360", 7), ("PAVER", 15)])
def test_each_row_trains_and_scores_as_another_experiment(paper, count, data, tmp_path, capsys):
    folders, experiments = {}, set()
    for name, training, scoring in rows(paper):
        if training not in folders:
            folders[training] = tmp_path / str(len(folders))
            train(data, folders[training], f"{TINY[paper]} {training}")
        capsys.readouterr()
        command = ["evaluate", str(data), f"--model={folders[training]}", "--fps=8", "--json"]
        assert main([*command, *scoring.split(), *QUICK]) == 0, name
        report = json.loads(capsys.readouterr().out)
        notes = json.loads((folders[training] / "config.json").read_text())["notes"]
        assert (notes["steps"], notes["recipe"]["stride"]) == (1, 2), name
        assert report["model"]["name"] == str(folders[training])
        assert -1 <= report["mean"]["cc"] <= 1, name
        experiments.add(json.dumps([report["model"]["config"], notes["recipe"]]))
    assert len(experiments) == count


def test_paver_paper_is_untrained_and_takes_consecutive_frames(data):
    model = load_model("paver-paper", height=32, window=4)
    assert model.untrained
    clips = make_learner(model, data, device="cpu", progress=False).dls.train.dataset
    assert [time for _, time in clips.ends] == pytest.approx([3 / 16])


def test_predict_changes_a_setting_for_one_run(data, tmp_path, capsys):
    command = ["predict", str(data / "test/scene-2.mp4"), "--model=equator", "--no-overlay"]
    for out, options in {"usual": [], "wide": ["--set", "scale_deg=40"]}.items():
        assert main([*command, "-o", str(tmp_path / out), *options]) == 0
    usual, wide = (load_result(tmp_path / out / "scene-2") for out in ("usual", "wide"))
    assert wide.maps.max() < 0.7 * usual.maps.max()
    assert (wide.run["model"]["name"], wide.run["model"]["config"]["scale_deg"]) == ("equator", 40)
    assert main([*command, "-o", str(tmp_path / "no"), "--set", "width=3"]) == 1
    assert "cannot set width; the settings are" in capsys.readouterr().err
