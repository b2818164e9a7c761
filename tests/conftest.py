from pathlib import Path

import huggingface_hub.constants  # reads the environment now, before a quick test changes it
import pytest
import torch
from playwright.sync_api import BrowserType

from footage import write_video
from salvit360_nb.checkpoints import save_model
from salvit360_nb.data.datasets import write_simulated_study
from salvit360_nb.data.synthetic import Scene
from salvit360_nb.paver.model import Paver, PaverConfig


@pytest.fixture(scope="session")
def pictures():
    """Two seconds of the built-in scene at 10 frames a second, as arrays [256, 512, 3]."""
    return list(
        Scene(size=(256, 512)).frames(k / 10 for k in range(20)).permute(0, 2, 3, 1).numpy()
    )


@pytest.fixture(scope="session")
def clip(pictures, tmp_path_factory):
    """Those pictures as an untagged H.264 file. Tests must not change it."""
    return write_video(tmp_path_factory.mktemp("footage") / "clip.mp4", pictures)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A checkpoint of PAVER on the pretrained ViT-Ti, with an untrained head."""
    torch.manual_seed(0)
    return save_model(Paver(PaverConfig("vit-ti16")), tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Simulated gaze on scenes of one second: two to train on, three to validate, two to test."""
    folder = tmp_path_factory.mktemp("study")
    for split, seeds in [("train", range(2)), ("valid", range(2, 5)), ("test", range(5, 7))]:
        write_simulated_study(folder / split, seeds)
    return folder


# What `make quick` leaves out: these files, the users of these fixtures, and tests marked `slow`.
SLOW_FILES = {
    "test_browser",
    "test_real_footage",
    "test_same_maps",
    "test_shipped",
    "test_training",
}
SLOW_FIXTURES = {"tiny", "maps_of", "processes"}
# These start first, so that no worker is left alone with one at the end.
LONGEST_FILES = ["test_training", "test_real_footage", "test_browser", "test_same_maps"]


@pytest.hookimpl(tryfirst=True)  # before `-m` and xdist read the marks
def pytest_collection_modifyitems(items):
    """Mark the slow tests, and keep a file on one worker so that its fixtures are built once.

    The notebooks share nothing, so they go last, one at a time, to whichever worker is free.
    """
    for item in items:
        if item.path.stem in SLOW_FILES or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")
        if "processes" not in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    turn = {stem: k - len(LONGEST_FILES) for k, stem in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: ("processes" in item.fixturenames, turn.get(item.path.stem, 0)))


def refuse(*_, **__):
    pytest.fail("this test needs a pretrained backbone or a browser: add @pytest.mark.slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A quick test and its fixtures get no browser or backbone, and its subprocesses no hub."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("slow"):
            patch.setattr(huggingface_hub, "try_to_load_from_cache", refuse)
            patch.setattr(huggingface_hub, "hf_hub_download", refuse)
            patch.setattr(BrowserType, "launch", refuse)
            patch.setenv("HF_HUB_CACHE", str(Path(__file__).with_name("no-backbones")))
            patch.setenv("HF_HUB_OFFLINE", "1")
        return (yield)
