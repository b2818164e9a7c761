"""Models, scores and widgets away from the CPU: on a simulated device, and on a CUDA GPU if any."""

from dataclasses import replace

import pytest
import torch
from devices import DEVICE, simulated_device
from torch import nn

from salvit360_nb.data.synthetic import Scene
from salvit360_nb.data.video import containers
from salvit360_nb.data.video.decoding import probe
from salvit360_nb.evaluation.protocols import PROTOCOLS
from salvit360_nb.evaluation.report import evaluate
from salvit360_nb.gaze.model import GazeConfig, GazeModel
from salvit360_nb.geometry.sphere import MAP_SIZE
from salvit360_nb.geometry.tangent import TEN_VIEWS
from salvit360_nb.inference import predictor
from salvit360_nb.inference.predictor import Predictor
from salvit360_nb.inference.runtime import choose_device, choose_precision, prepare
from salvit360_nb.memory import MemoryConfig
from salvit360_nb.metrics import cc
from salvit360_nb.models.plain import PlainModel
from salvit360_nb.paver.model import Paver, PaverConfig
from salvit360_nb.priors import Equator
from salvit360_nb.salvit.model import SalViT360, SalViTConfig
from salvit360_nb.viz.widgets.paver import paver_widget
from salvit360_nb.viz.widgets.salvit import attention_widget, vac_widget

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
VIT = "test_vit.r160_in1k"  # timm's smallest, and here with random weights
SALVIT = SalViTConfig("resnet10t", TEN_VIEWS, side=64, dim=32, depth=1, num_heads=2, window=2)
SMALL = {
    "gaze": lambda: GazeModel(GazeConfig(VIT, 64, (1, 2), 8, window=3), pretrained=False),
    "paver": lambda: Paver(PaverConfig(VIT, 64, window=2), pretrained=False),
    "salvit360": lambda: SalViT360(SALVIT, pretrained=False),
    "with memory": lambda: SalViT360(replace(SALVIT, memory=MemoryConfig()), pretrained=False),
    "own": lambda: PlainModel(nn.Sequential(nn.Conv2d(3, 1, 16, 16), nn.Softplus())),
}


def small(name):
    torch.manual_seed(0)
    return SMALL[name]().eval()


@pytest.fixture(scope="module")
def frames():
    """Three frames, and then a black one."""
    seen = Scene(size=(64, 128)).frames([0.0, 0.5, 1.0])
    return torch.cat([seen, 0 * seen[:1]])


@pytest.fixture
def simulated(monkeypatch):
    monkeypatch.setattr(predictor, "in_order", lambda work, items, *_: (work(x) for x in items))
    with simulated_device() as operations:
        yield operations


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    if request.param == "cuda":
        return choose_device("cuda")
    request.getfixturevalue("simulated")
    return DEVICE


def streamed(predictor, frames):
    return torch.stack(list(predictor.stream(frames)))


def test_the_simulated_device_is_strict(simulated):
    there = torch.ones(2).to(DEVICE)
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(2)
    with pytest.raises(TypeError, match="float64"):
        there.double()
    assert (simulated.reads, there.sum().item(), simulated.reads) == (0, 2, 1)


@pytest.mark.parametrize("name", SMALL)
def test_a_stream_is_the_same_wherever_model_and_frames_are(name, device, frames):
    model = small(name)
    expected = streamed(Predictor(model, "cpu", "fp32"), frames)
    there = Predictor(model, str(device), "fp32")
    for given in (frames, frames.to(device)):
        assert cc(streamed(there, given), expected).min() > 0.999


@pytest.mark.parametrize("name", ["gaze", "paver", "salvit360", "with memory"])
def test_a_stream_waits_for_the_device_only_to_fetch_a_block(name, simulated, frames):
    there = Predictor(small(name), "meta", "fp32")
    streamed(there, frames.to(DEVICE))
    assert simulated.reads == 2 * len(frames) // there.model.block  # maps, and what is visible


@pytest.mark.parametrize("name", SMALL)
def test_a_training_step_stays_on_the_device(name, device, frames):
    def step(where):
        model = small(name).to(where)
        with torch.no_grad():
            encoded = [run(frames[:2].to(where)) for run in model.feature_sets(recipe).values()]
            clips = [model.clip_features({k: list(x) for k, x in e.items()}) for e in encoded]
        output = model.run_head([{k: x[None] for k, x in c.items()} for c in clips], recipe)
        loss = model.loss(output, truth.to(where), (truth > 0.99).float().to(where), recipe)
        loss.backward()
        assert any(weight.grad is not None for weight in model.trainable().parameters())
        assert model.scored_maps(output).device == where
        assert all(report(output).device == where for report in model.reports(recipe).values())
        return loss.item()

    recipe, truth = small(name).recipe, torch.rand(1, *MAP_SIZE)
    assert step(device) == pytest.approx(step(torch.device("cpu")), rel=0.02)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("name", ["gaze", "salvit360"])
def test_a_model_that_training_moved_still_predicts_on_the_cpu(name, precision, device, frames):
    expected = streamed(Predictor(small(name), "cpu", precision), frames[:1])
    moved = small(name).to(device)
    assert streamed(Predictor(moved, "cpu", precision), frames[:1]).equal(expected)
    assert all(weight.device == device for weight in moved.parameters())


@pytest.mark.parametrize(
    ("widget", "name"),
    [(paver_widget, "paver"), (attention_widget, "salvit360"), (vac_widget, "salvit360")],
)
def test_a_model_that_training_moved_still_shows_in_a_widget(widget, name, device, frames):
    given, moved = frames[0] if widget is vac_widget else frames[:2], small(name).to(device)
    assert widget(given, moved).panels
    assert all(weight.device == device for weight in moved.parameters())


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_scores_are_the_same_on_the_device(protocol, device):
    p, g, chance = torch.rand(3, 2, 24, 48, generator=torch.Generator().manual_seed(0))
    maps, score = (p, g**8, (chance > 0.95).float()), PROTOCOLS[protocol].score
    there = score(*(each.to(device) for each in maps))
    assert {value.device for value in there.values()} == {device}
    torch.testing.assert_close({k: x.cpu() for k, x in there.items()}, score(*maps))


def test_evaluate_is_the_same_on_the_device(study, device):
    there, here = (
        evaluate(study, "equator", fps=1, device=str(where), progress=False).mean
        for where in (device, "cpu")
    )
    assert there == pytest.approx(here, abs=1e-4)


@pytest.mark.parametrize("name", ["gaze", "paver", "salvit360"])
def test_float16_keeps_the_maps_in_float32(name, frames):
    cpu = torch.device("cpu")
    half, full = (prepare(small(name), cpu, each)(frames[:2]) for each in ("fp16", "fp32"))
    assert half.dtype == torch.float32
    assert cc(half, full).min() > 0.999


@pytest.mark.parametrize(("native", "expected"), [(True, "bf16"), (False, "fp16")])
def test_auto_takes_float16_on_a_gpu_without_bfloat16(native, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native)
    assert choose_precision("auto", torch.device("cuda"), small("gaze")) == expected
    assert choose_precision("auto", torch.device("cuda"), Equator()) == "fp32"


def test_auto_takes_the_cpu_if_torch_has_no_code_for_the_gpu(monkeypatch):
    def ones(*_, device):
        asked.append(device)
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging consider")

    asked = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setenv("LOCAL_RANK", "3")
    with pytest.warns(UserWarning, match="using the CPU.*no kernel image is available$"):
        assert choose_device() == torch.device("cpu")
    with pytest.raises(ValueError, match="not available"):
        choose_device("cuda")
    assert asked == ["cuda:1", "cuda:1"]


def test_video_is_decoded_on_the_chosen_gpu_and_left_there(clip, monkeypatch):
    made, real = [], containers.HWAccel
    monkeypatch.setattr(containers, "HWAccel", lambda *a, **k: made.append(real(*a, **k)))
    predictor._decoded_on(torch.device("cuda:1"), predictor.Settings().open(clip))
    assert [(each.device_id, each.is_hw_owned) for each in made] == [(1, True)]


@needs_cuda
def test_a_gpu_decodes_the_same_pictures(clip):
    file = probe(clip)
    ours, theirs = (
        torch.stack([frame.picture((64, 128)) for frame in each.frames(4)])
        for each in (file.decoded_by("cuda:0"), file)
    )
    assert (ours.float() - theirs).abs().mean() < 1


@needs_cuda
@pytest.mark.slow
@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("name", ["gaze", "paver", "salvit360"])
def test_shipped_models_keep_their_maps_on_a_gpu(name, precision):
    frames = Scene().frames([0.0, 0.125, 0.25])
    expected = streamed(Predictor(name, "cpu", "fp32"), frames)
    assert cc(streamed(Predictor(name, "cuda", precision), frames), expected).min() > 0.98


@needs_cuda
@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
@pytest.mark.parametrize("name", SMALL)
def test_a_learner_trains_on_a_gpu(name, precision, study):
    from salvit360_nb.training.learners import make_learner

    learn = make_learner(small(name), study, device="cuda", precision=precision, progress=False)
    learn.fit(1)
    assert all(w.is_cuda and w.isfinite().all() for w in learn.model.parameters())
    assert torch.tensor(learn.validate()[0]).isfinite()
