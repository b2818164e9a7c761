"""The fastai Learner."""

import shutil

import pytest
import torch

from footage import write_video
from salvit360_nb.checkpoints import fingerprint
from salvit360_nb.paver.model import Paver, PaverConfig
from salvit360_nb.training import find_videos, paver_learner


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Paver(PaverConfig("vit-ti16", height=64))


@pytest.fixture
def folder(clip, pictures, tmp_path):
    (tmp_path / "day 2").mkdir()
    shutil.copy(clip, tmp_path / "a.mp4")
    write_video(tmp_path / "day 2" / "B.MKV", [picture[:, ::-1] for picture in pictures[:14]])
    (tmp_path / "._a.mp4").write_text("left by macOS")
    (tmp_path / "notes.txt").write_text("not a video")
    return tmp_path


def test_training_changes_the_head_alone_and_lowers_the_unseen_loss(model, folder):
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    learn = paver_learner(model, folder, lr=1e-4, batch_size=2)
    assert (len(learn.dls.train.dataset), len(learn.dls.valid.dataset)) == (3, 2)
    first = learn.validate()[0]
    learn.fit(3)
    assert learn.validate()[0] < first
    changed = {k for k, weight in model.state_dict().items() if not weight.cpu().equal(before[k])}
    assert changed == set(model.head_state())


def test_a_validation_video_inside_the_folder_is_not_trained_on(model, folder):
    learn = paver_learner(model, folder, valid=folder / "a.mp4", stride=1)
    assert (len(learn.dls.train.dataset), len(learn.dls.valid.dataset)) == (8, 3)


def test_windows_never_span_two_videos(model, folder):
    assert paver_learner(model, folder, valid=[], stride=4).dls.train.dataset.starts == [
        0,
        4,
        8,
        16,
        20,
    ]


@pytest.mark.filterwarnings("error")
def test_one_video_is_enough(model, clip):
    before = fingerprint(model)
    paver_learner(model, clip).fit(1)
    assert fingerprint(model) != before


def test_unusable_footage_is_named(model, pictures, tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no videos"):
        find_videos(tmp_path)
    write_video(tmp_path / "blink.mp4", pictures[:3])
    with pytest.raises(ValueError, match=r"blink\.mp4: too short"):
        paver_learner(model, tmp_path)
