import pytest
import torch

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
