"""Saving, loading, and finding the backbone."""

import json
import pickle
import shutil
import socket

import huggingface_hub
import pytest
import torch

from salvit360_nb import load_model
from salvit360_nb.checkpoints import fingerprint, save_model
from salvit360_nb.paver.encoder import BACKBONES
from salvit360_nb.paver.model import Paver, PaverConfig


def edited(tiny, tmp_path, change):
    folder = shutil.copytree(tiny, tmp_path / "copy")
    manifest = json.loads((folder / "config.json").read_text())
    change(manifest)
    (folder / "config.json").write_text(json.dumps(manifest))
    return folder


@pytest.mark.slow
def test_a_checkpoint_restores_the_model_exactly(tmp_path):
    model = Paver(PaverConfig("vit-ti16", height=96, variant="no_local", beta=3.0, fps=4.0))
    folder = save_model(model, tmp_path / "head")
    assert sorted(path.name for path in folder.iterdir()) == ["config.json", "model.safetensors"]
    assert fingerprint(load_model(folder)) == fingerprint(model)
    with pytest.raises(FileExistsError):
        save_model(model, folder)


def test_another_programs_folder_is_never_replaced(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "resnet18"}')
    with pytest.raises(ValueError, match="not a checkpoint of ours"):
        save_model(load_model("equator"), tmp_path, overwrite=True)
    assert "resnet18" in (tmp_path / "config.json").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format_version=2), "version 2 is newer"),
        (lambda m: m.update(architecture="other"), "damaged"),
        (lambda m: m["config"].update(colour="red"), "damaged"),
        (lambda m: m["config"].update(variant="no_global"), "do not fit"),
    ],
)
def test_a_wrong_config_is_refused(tiny, tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        load_model(edited(tiny, tmp_path, change))


def test_cut_weights_are_refused(tiny, tmp_path):
    weights = shutil.copytree(tiny, tmp_path / "copy") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(ValueError, match="damaged"):
        load_model(weights.parent)


def test_weights_that_blew_up_do_not_replace_a_checkpoint(tiny, tmp_path):
    folder, model = shutil.copytree(tiny, tmp_path / "copy"), load_model(tiny)
    next(iter(model.head_state().values())).fill_(torch.nan)
    with pytest.raises(ValueError, match="not finite"):
        save_model(model, folder, overwrite=True)
    assert (folder / "model.safetensors").read_bytes() == (tiny / "model.safetensors").read_bytes()


def test_a_pickle_is_never_loaded(tiny, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    folder = shutil.copytree(tiny, tmp_path / "copy")
    (folder / "model.safetensors").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ValueError, match="damaged"):
        load_model(folder)
    with pytest.raises(ValueError, match="not the weights"):
        load_model(tiny, encoder=folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "change", [{"window": 1.5}, {"ema": "much"}, {"ema": float("nan")}, {"views": 3}]
)
def test_a_setting_of_the_wrong_kind_is_refused(change):
    with pytest.raises(ValueError, match=f"cannot set {next(iter(change))} to"):
        load_model("salvit360-paper", **change)


def test_a_cached_encoder_opens_no_connection(tiny, monkeypatch):
    tried = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **_: tried.append(a))
    monkeypatch.setattr(socket.socket, "connect", lambda *a: tried.append(a))
    load_model(tiny)
    assert not tried


def test_loading_leaves_the_random_state_alone(tiny):
    state = torch.get_rng_state()
    load_model(tiny)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize("failure", [OSError, RuntimeError])  # at the start, or part-way
def test_without_a_network_the_cache_or_a_folder_serves(tiny, tmp_path, monkeypatch, failure):
    def unreachable(*_, **__):
        raise failure("no network")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)
    expected = fingerprint(load_model(tiny))

    repo = f"timm/{BACKBONES['vit-ti16'][0]}"
    shutil.copy(huggingface_hub.try_to_load_from_cache(repo, "model.safetensors"), tmp_path)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    with pytest.raises(OSError, match=f"download https://huggingface.co/{repo}.*`encoder`"):
        load_model(tiny)
    assert fingerprint(load_model(tiny, encoder=tmp_path)) == expected

    with pytest.raises(ValueError, match="not the weights"):
        load_model(tiny, encoder=tiny)
