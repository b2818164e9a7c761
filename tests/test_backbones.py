"""Which weights a backbone gets, and what is said when the hub refuses. The hub is a mock."""

import hashlib
import json
from importlib.resources import files
from types import SimpleNamespace

import huggingface_hub
import pytest
import timm
from huggingface_hub.file_download import try_to_load_from_cache
from safetensors.torch import save

from salvit360_nb.checkpoints import MODELS, fingerprint, load_model, save_model
from salvit360_nb.models.interface import PINNED, backbone_file
from salvit360_nb.paver.encoder import BACKBONES
from salvit360_nb.paver.model import Paver, PaverConfig

NAME, OLD, NEW = "test_vit.r160_in1k", "a" * 40, "b" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty cache. `put` stores a revision as the newest, and downloads are only `asked` for."""
    repo, asked = tmp_path / f"models--timm--{NAME}", []

    def put(revision, weights):
        (file := repo / "snapshots" / revision / "model.safetensors").parent.mkdir(parents=True)
        file.write_bytes(weights)
        (repo / "refs").mkdir(exist_ok=True)
        (repo / "refs" / "main").write_text(revision)
        return file

    def download(repo, file, revision):
        asked.append(revision)
        return "downloaded"

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", try_to_load_from_cache)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return SimpleNamespace(put=put, asked=asked)


def test_every_named_model_has_a_pinned_backbone():
    configs = [vars(kind.config) for kind in MODELS.values()]
    for head in (files("salvit360_nb") / "heads").iterdir():
        configs.append(json.loads((head / "config.json").read_text())["config"])
    names = {config["backbone"] for config in configs if "backbone" in config}
    assert {BACKBONES.get(name, [name])[0] for name in names} == set(PINNED)


@pytest.mark.parametrize(
    ("revision", "weights", "asked"),
    [(OLD, b"same", []), (NEW, b"same", []), (NEW, b"changed", [OLD])],
)
def test_the_cache_serves_only_the_pinned_weights(hub, monkeypatch, revision, weights, asked):
    monkeypatch.setitem(PINNED, NAME, (OLD, hashlib.sha256(b"same").hexdigest()))
    file = hub.put(revision, weights)
    assert (backbone_file(NAME, None) == file, hub.asked) == (not asked, asked)


def test_a_checkpoint_keeps_its_revision_when_the_hub_moves_on(hub, tmp_path):
    hub.put(OLD, save(timm.create_model(NAME).state_dict()))
    model = Paver(PaverConfig(NAME, 64))
    hub.put(NEW, save(timm.create_model(NAME).state_dict()))
    again = save_model(load_model(save_model(model, tmp_path / "first")), tmp_path / "again")
    assert json.loads((again / "config.json").read_text())["backbone_revision"] == OLD
    assert (fingerprint(load_model(again)), hub.asked) == (fingerprint(model), [])


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(("status", "said"), [(403, "access refused"), (404, "no such file")])
def test_a_refusal_is_not_blamed_on_the_network(hub, monkeypatch, status, said, wrapped):
    def download(*_, **__):
        refusal = OSError()
        refusal.response = SimpleNamespace(status_code=status)
        if wrapped:
            raise huggingface_hub.errors.LocalEntryNotFoundError("check the network") from refusal
        raise refusal

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(OSError, match=f"answered {status}: {said}") as caught:
        backbone_file(NAME, None)
    assert "network" not in str(caught.value)
