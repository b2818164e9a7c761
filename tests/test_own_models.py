"""Every door takes a user's own model, which can be trained, saved and loaded into its class."""

import json

import pytest
import torch
from torch import nn

from salvit360_nb import Predictor, evaluate, load_model, predict, train
from salvit360_nb.checkpoints import save_model
from salvit360_nb.data.datasets import write_simulated_study
from salvit360_nb.geometry.projections import ERP
from salvit360_nb.geometry.resampling import convert
from salvit360_nb.geometry.sphere import MAP_SIZE, to_density
from salvit360_nb.models.interface import SaliencyModel
from salvit360_nb.training.learners import make_learner

FAST = {"lr": 0.05, "turns": 1, "mirror": False, "patience": None, "progress": False}


class Plain(nn.Module):
    input_size = (24, 48)

    def __init__(self, width=8):
        super().__init__()
        layers = nn.Conv2d(3, width, 1), nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, 1, 1)
        self.layers = nn.Sequential(*layers)

    def forward(self, frames):
        return self.layers(frames / 255).exp()[:, 0]


class Halves(SaliencyModel):
    """Only the two abstract methods. Its encoder is random, so a checkpoint must hold it."""

    def __init__(self):
        super().__init__()
        self.encoder, self.mix = nn.Conv2d(3, 16, 1), nn.Parameter(torch.zeros(16, 1, 1))

    def encode(self, frames, projection=ERP):
        return self.encoder(convert(frames, (24, 48), projection) / 32 - 4).relu()

    def decode(self, features, size=MAP_SIZE, prior=True):
        return to_density(convert((features * self.mix).sum(1).exp(), size))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small study")
    write_simulated_study(folder, range(3), seconds=0.25)
    return folder


def maps(model, clip):
    return torch.tensor(predict(clip, model=model, fps=1, overlay=False, progress=False).maps)


@pytest.mark.parametrize("kind", [Plain, Halves])
def test_it_trains_in_place_and_loads_into_its_class(kind, data, clip, tmp_path):
    torch.manual_seed(0)
    before = evaluate(data, model := kind(), progress=False)
    out = train(data, tmp_path / "mine", model, epochs=12, batch_size=2, **FAST)
    after = evaluate(data, model, progress=False)
    assert after.mean["cc"] > before.mean["cc"] + 0.1
    assert (len(before.videos), len(after.left_out)) == (3, 2)  # those that it was trained on

    for into in (kind, kind()):
        loaded = load_model(out, into=into)
        assert type(loaded) is kind
        assert maps(loaded, clip).equal(maps(model, clip))
    assert evaluate(data, loaded, progress=False).left_out == after.left_out
    with pytest.raises(ValueError, match=f"into={kind.__name__}"):
        load_model(out)


def test_a_run_resumes_with_a_new_instance(data, tmp_path):
    def seeded(seed):
        torch.manual_seed(seed)
        return Plain()

    train(data, tmp_path / "whole", whole := seeded(0), epochs=2, **FAST)
    train(data, tmp_path / "parts", seeded(0), epochs=1, **FAST)
    train(data, tmp_path / "parts", resumed := seeded(1), epochs=2, resume=True, **FAST)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    with pytest.raises(ValueError, match="another model"):
        train(data, tmp_path / "parts", Plain(width=4), epochs=3, resume=True, **FAST)


@pytest.mark.slow
def test_a_learner_takes_a_name_a_folder_or_a_loaded_model(data, tiny, tmp_path):
    for model, kind in [("gaze", "GazeModel"), (tiny, "Paver"), (load_model(tiny), "Paver")]:
        assert type(make_learner(model, data, progress=False).saliency_model).__name__ == kind
    gaze = load_model("gaze", window=1)
    out = train(data, tmp_path / "tuned", gaze, steps=1, batch_size=1, progress=False)
    assert load_model(out).head.read.weight.equal(gaze.head.read.weight)


def test_a_checkpoint_holds_only_data_and_fits_only_its_class(tmp_path):
    model = Plain()
    model.tied = model.layers[0]
    model.mask = nn.Buffer(torch.tensor([-torch.inf]))
    folder = save_model(model, tmp_path / "mine")
    assert sorted(path.name for path in folder.iterdir()) == ["config.json", "model.safetensors"]
    assert json.loads((folder / "config.json").read_text())["class"] == "Plain"
    with pytest.raises(ValueError, match="do not fit this Plain"):
        load_model(folder, into=Plain(width=4))


def test_an_edited_class_does_not_get_the_old_result(clip, tmp_path):
    def edition(channel):
        return type("Mine", (nn.Module,), {"forward": lambda _, frames: frames[:, channel]})()

    options = {"fps": 1, "overlay": False, "progress": False}
    predict(clip, tmp_path, model=edition(0), **options)
    predict(clip, tmp_path, model=edition(0), **options)
    with pytest.raises(FileExistsError, match="another result"):
        predict(clip, tmp_path, model=edition(1), **options)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda _, frames: frames, r"gave \[2, 3, 224, 448\]"),
        (lambda _, frames: (frames, frames), "gave a tuple"),
        (lambda _, frames: frames[:, 0] - 128, "negative"),
    ],
)
def test_a_module_that_gives_no_maps_is_told_so(forward, cause):
    with pytest.raises(ValueError, match=f"Mine: .*{cause}"):
        Predictor(type("Mine", (nn.Module,), {"forward": forward})())
