"""Maps of where people face, instead of where they look."""

import json

import pytest
import torch
from test_datasets import av_hm, pvs_hmem, salient360, salient360_head, vr_eyetracking
from torch import nn

from salvit360_nb import evaluate, load_model, load_result, predict, train
from salvit360_nb.checkpoints import as_model, save_model
from salvit360_nb.cli import main
from salvit360_nb.data.datasets import open_dataset
from salvit360_nb.priors import head_maps

QUIET = {"overlay": False, "progress": False, "fps": 1}


def bright():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 1, 16, 16), nn.Softplus())


def maps(clip, model, **options):
    return torch.tensor(predict(clip, model=model, **QUIET, **options).maps).float()


@pytest.mark.parametrize("prior", [True, False])
def test_any_models_maps_become_maps_of_heads(clip, prior):
    expected = head_maps(maps(clip, bright()), (30, 60), prior)
    heads = maps(clip, bright(), target="head", size=(30, 60), prior=prior)
    torch.testing.assert_close(heads, expected, atol=0.01, rtol=0.01)


def test_the_baseline_stays_what_it_is(clip):
    assert maps(clip, "equator", target="head").equal(maps(clip, "equator"))


def test_the_command_records_it_and_keeps_the_other_result(clip, tmp_path, capsys):
    command = ["predict", str(clip), "-o", str(tmp_path), "--model=equator", "--no-overlay"]
    assert main([*command, "--target", "head"]) == 0
    assert load_result(tmp_path / "clip").run["settings"]["target"] == "head"
    assert (main(command), main([*command, "--target", "nose"])) == (1, 1)
    assert "--target is eye or head" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("layout", "target"),
    [
        (pvs_hmem, "head"),
        (av_hm, "head"),
        (salient360_head, "head"),
        (salient360, "eye"),
        (vr_eyetracking, "eye"),
    ],
)
def test_a_published_set_knows_what_it_recorded(layout, target, clip, tmp_path):
    assert open_dataset(layout(tmp_path, clip) or tmp_path).target == target


def test_evaluate_follows_the_data_unless_told(study):
    data = open_dataset(study, target="head")
    own, head, eye = (evaluate(data, bright(), target=t, fps=2) for t in (None, "head", "eye"))
    assert own.target == "head" and own.mean == head.mean != eye.mean


@pytest.mark.slow
def test_a_model_that_learned_from_heads_is_not_converted_again(study, clip, tmp_path):
    train(study, tmp_path / "a", bright(), steps=1, target="head", patience=None, progress=False)
    model = load_model(tmp_path / "a", into=bright())
    assert as_model(model).target == "head"
    assert maps(clip, model, target="head").equal(maps(clip, model))


@pytest.mark.slow
def test_a_checkpoint_without_a_target_is_known_by_its_data(tmp_path):
    file = save_model(load_model(), tmp_path / "a", {"data": "x (PVS-HMEM)"}) / "config.json"
    manifest = json.loads(file.read_text())
    assert manifest.pop("target") == "eye"
    file.write_text(json.dumps(manifest))
    assert load_model(tmp_path / "a").target == "head"
