"""`predict`, and the result folder that it writes."""

import gc
import inspect
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import av
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.testing import assert_close

from footage import v360, write_video
from salvit360_nb import Predictor, evaluate, load_model, load_result, predict
from salvit360_nb.checkpoints import fingerprint
from salvit360_nb.data.video import decoding
from salvit360_nb.geometry.sphere import sphere_mean, to_density
from salvit360_nb.inference.predictor import Settings
from salvit360_nb.inference.runtime import choose_precision, prepare
from salvit360_nb.metrics import cc


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def maps_of(result):
    return torch.tensor(result.maps).float()


@pytest.fixture(scope="module")
def predictor(tiny):
    return Predictor(tiny, precision="fp32")


def test_the_result_folder(clip, tmp_path, predictor):
    result = predict(clip, tmp_path, model=predictor, fps=4)
    folder = tmp_path / "clip"
    assert list(tmp_path.iterdir()) == [folder]
    assert sorted(contents(folder)) == ["frames.csv", "overlay.mp4", "run.json", "saliency.npy"]

    maps = np.load(folder / "saliency.npy")
    assert (maps.shape, maps.dtype, maps.min() >= 0) == ((8, 120, 240), np.float16, True)
    assert_close(sphere_mean(maps_of(result)), torch.ones(8, 1, 1), atol=1e-3, rtol=0)
    assert isinstance(load_result(folder).maps, np.memmap)

    header, *rows = (folder / "frames.csv").read_text().splitlines()
    assert header == "index,time_s,peak_lon_deg,peak_lat_deg"
    row, column = divmod(maps[3].argmax(), 240)
    assert [float(x) for x in rows[3].split(",")] == [
        3,
        0.75,
        1.5 * column - 179.25,
        89.25 - 1.5 * row,
    ]

    run = json.loads((folder / "run.json").read_text())
    assert (run["format_version"], run["settings"]["fps"], run["input"]["stereo"]) == (1, 4, "mono")

    with av.open(folder / "overlay.mp4") as file:
        frames = list(file.decode(video=0))
        assert (file.streams.video[0].codec_context.name, file.duration) == ("h264", 2_000_000)
    assert [frame.time for frame in frames] == result.times.tolist()
    assert frames[0].format.name == "yuv420p"
    data = (folder / "overlay.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


def test_a_still_gives_one_map_and_a_picture(pictures, tmp_path, predictor):
    Image.fromarray(pictures[0]).save(tmp_path / "still.png")
    result = predict(tmp_path / "still.png", model=predictor, size=(30, 60), start=3)
    assert (result.maps.shape, result.times.tolist()) == ((1, 30, 60), [0])
    assert Image.open(result.overlay).format == "JPEG"


def test_streaming_equals_the_model_and_encodes_each_frame_once(clip, tiny):
    predictor, seen = Predictor(tiny, "cpu", "fp32"), []
    predictor.model.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    result = predict(clip, model=predictor, fps=6)
    assert sum(map(len, seen)) == 12
    frames = torch.stack([f.picture(seen[0].shape[-2:]) for f in Settings().open(clip).frames(6)])
    assert_close(maps_of(result), load_model(tiny)(frames), atol=5e-3, rtol=1e-3)
    assert np.array_equal(result.maps, predict(clip, model=predictor, fps=6, overlay=False).maps)


def test_decoding_runs_on_another_thread_a_bounded_way_ahead(
    pictures, tmp_path, predictor, monkeypatch
):
    threads, picture, cores = [], decoding.Frame.picture, torch.get_num_threads()
    settings = Settings(fps=10, overlay=False)
    video = settings.open(write_video(tmp_path / "long.mp4", pictures * 3))

    def counted(frame, size):
        threads.append(threading.current_thread())
        return picture(frame, size)

    monkeypatch.setattr(decoding.Frame, "picture", counted)
    before, moments = set(threading.enumerate()), predictor.moments(video, settings)
    next(moments)
    moments.close()
    assert len(threads) == 3 * 5 + 2 * min(cores, 8) + 1  # blocks, two for each worker, and one
    assert threading.current_thread() not in threads
    assert set(threading.enumerate()) == before
    with ThreadPoolExecutor(1) as fresh:
        assert fresh.submit(torch.get_num_threads).result() == torch.get_num_threads() == cores


def test_a_gpu_that_cannot_decode_leaves_it_to_the_processor(clip):
    file = Settings().open(clip).file
    ours, theirs = (next(f.frames(1)).picture((64, 128)) for f in (file.decoded_by("cuda"), file))
    assert (ours.float() - theirs).abs().mean() < 1


@pytest.mark.parametrize("precision", ["fp32", "auto", "int8"])
@pytest.mark.slow
def test_a_prepared_resnet_keeps_its_features_and_leaves_the_model_alone(pictures, precision):
    model, cpu = load_model("salvit360-paper", side=96, depth=1), torch.device("cpu")
    frames = torch.from_numpy(pictures[0]).permute(2, 0, 1)[None]
    exact = model.encode(frames)
    fast = prepare(model, cpu, choose_precision(precision, cpu, model)).encode(frames).float()
    assert (fast - exact).norm() / exact.norm() < (1e-4 if precision == "fp32" else 0.15)
    assert model.encode(frames).equal(exact)


@pytest.mark.parametrize("name", ["cubemap", "rcmp", "eac", "tsp"])
def test_other_projections_give_the_same_maps_and_an_erp_overlay(
    clip, pictures, tmp_path, predictor, name
):
    path = write_video(tmp_path / "a.mp4", [v360(picture, name, 512) for picture in pictures[:5]])
    ours = predict(path, model=predictor, projection=name, fps=10)
    erp = predict(clip, model=predictor, fps=10, end=0.5)
    assert cc(maps_of(ours), maps_of(erp)).min() > 0.9
    first, second = (decoding.probe(r.overlay).glimpses(1, (60, 120)).float() for r in (ours, erp))
    assert (first - second).abs().mean() < 6


@pytest.mark.parametrize("precision", ["auto", "bf16", "int8"])
def test_short_precisions_agree_and_leave_the_model_alone(clip, tiny, predictor, precision):
    model = load_model(tiny)
    before = fingerprint(model)
    short = predict(clip, model=model, device="cpu", precision=precision, fps=1)
    assert cc(maps_of(short), maps_of(predict(clip, model=predictor, fps=1))).min() > 0.98
    assert fingerprint(model) == before
    assert all(weight.requires_grad for weight in model.fusion.parameters())


class ResNet(nn.Module):
    """A user's module, named like one that we fold, that normalises before it convolves."""

    input_size = (16, 32)

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.norm, self.drop = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), nn.Dropout()
        self.norm.running_var.copy_(torch.tensor([0.1, 1, 9]))

    def forward(self, frames):
        return self.drop(self.conv(self.norm(frames / 255))).exp().mean(1)


def test_any_module_gives_its_own_maps_in_float32(pictures):
    module, frames = ResNet(), torch.tensor(np.stack(pictures[:3])).permute(0, 3, 1, 2)
    frames, predictor = frames[..., ::16, ::16], Predictor(module, "cpu")
    assert (predictor.precision, predictor.record["name"]) == ("fp32", "ResNet")
    expected = to_density(module.eval()(frames)).detach()
    module.conv.weight.data.neg_()  # further training does not reach the predictor
    assert_close(torch.stack(list(predictor.stream(frames, size=(16, 32)))), expected)


@pytest.mark.parametrize("precision", ["auto", "bf16", "int8"])
def test_a_users_module_is_left_as_it_was(clip, study, precision):
    module = ResNet().double()
    module.conv.bias.requires_grad_(False)
    module.drop.eval()

    def state():
        weights = module.state_dict(keep_vars=True)
        facts = {k: (w.dtype, w.device, w.requires_grad, w.tolist()) for k, w in weights.items()}
        return facts, [(type(part), part.training) for part in module.modules()]

    before, options = state(), {"device": "cpu", "precision": precision, "fps": 1}
    assert predict(clip, model=module, overlay=False, **options).maps.shape == (2, 120, 240)
    report = evaluate(study, module, **options)
    assert report == evaluate(study, Predictor(module, "cpu", precision), fps=1)
    assert (report.model["name"], len(report.videos), state()) == ("ResNet", 2, before)


def test_every_setting_is_a_keyword_with_its_default():
    keywords = inspect.signature(predict).parameters
    assert {name: keywords[name].default for name in asdict(Settings())} == asdict(Settings())


@pytest.mark.parametrize("function", [predict, evaluate, Predictor, Predictor.stream, load_result])
def test_help_describes_every_argument(function):
    names = inspect.signature(function).parameters.keys() - {"self"}
    assert [name for name in names if f" {name}: " not in function.__doc__] == []


def test_the_equator_model_is_the_band_or_uniform(clip):
    latitude = 89.25 - 1.5 * np.arange(120)
    ratio = predict(clip, model="equator").maps[0, :, 7] / np.exp(-abs(latitude + 2.8) / 16.7)
    assert ratio == pytest.approx(ratio[60], rel=2e-3)
    assert (predict(clip, model="equator", prior=False).maps == 1).all()


def test_a_result_is_skipped_refused_or_replaced(clip, tmp_path):
    source, out = shutil.copy(clip, tmp_path / "clip.mp4"), tmp_path / "out"
    folder = predict(source, out, model="equator").folder
    (folder / "notes.txt").write_text("mine")
    before, written = contents(folder), (folder / "saliency.npy").stat().st_mtime_ns

    predict(source, out, model="equator")
    assert (folder / "saliency.npy").stat().st_mtime_ns == written

    for change in [{"fps": 4}, {"model": load_model("equator", scale_deg=5)}]:
        with pytest.raises(FileExistsError, match="`overwrite=True`"):
            predict(source, out, **{"model": "equator", **change})
    source.write_bytes(clip.read_bytes() + bytes(8))
    with pytest.raises(FileExistsError):
        predict(source, out, model="equator")
    assert contents(folder) == before

    assert (
        len(predict(source, out, model="equator", fps=4, overlay=False, overwrite=True).maps) == 8
    )
    assert sorted(contents(folder)) == ["frames.csv", "notes.txt", "run.json", "saliency.npy"]


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError, ValueError])
def test_a_failed_run_leaves_the_earlier_result(clip, tmp_path, tiny, failure):
    predictor, calls = Predictor(tiny), []
    before = contents(predict(clip, tmp_path, model="equator").folder)

    def fail_the_second_time(*_):
        calls.append(1)
        if len(calls) == 2:
            raise failure

    predictor.model.encoder.register_forward_pre_hook(fail_the_second_time)
    with pytest.raises(failure):
        predict(clip, tmp_path, model=predictor, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["clip"]
    assert contents(tmp_path / "clip") == before
    assert (tmp_path / "clip/.partial").exists() == (failure is not ValueError)  # to resume from


def test_a_moved_input_keeps_its_folder(clip, tmp_path):
    source = shutil.copy(clip, tmp_path / "clip.mp4")
    predict(source, tmp_path / "out", model="equator")
    (tmp_path / "new").mkdir()
    moved = source.rename(tmp_path / "new/clip.mp4")
    assert predict(moved, tmp_path / "out", model="equator", overwrite=True).folder.name == "clip"


def test_a_namesake_of_the_same_length_is_not_taken_for_a_moved_input(clip, tmp_path):
    source, options = (
        shutil.copy(clip, tmp_path / "clip.mp4"),
        {"overlay": False, "progress": False},
    )
    first = predict(source, tmp_path / "out", model="equator", **options)
    source.unlink()  # its memory card is taken out
    second = predict(clip, tmp_path / "out", model="equator", overwrite=True, **options)
    assert second.folder != first.folder
    assert load_result(first.folder).run == first.run


def test_numpy_and_torch_values_serve_as_arguments(clip):
    model, numbers = load_model("equator", scale_deg=np.int64(9)), np.arange(1, 5)
    options = {"fps": numbers[3], "start": numbers[0], "size": numbers[2:]}
    assert predict(clip, model=model, device=torch.device("cpu"), **options).maps.shape == (4, 3, 4)


def test_no_output_replaces_an_input(clip, tmp_path):
    (tmp_path / "overlay").mkdir()
    source = shutil.copy(clip, tmp_path / "overlay" / "overlay.mp4")
    with pytest.raises(FileExistsError):
        predict(source, tmp_path, model="equator", overwrite=True)
    assert source.read_bytes() == clip.read_bytes()

    source = source.rename(tmp_path / "overlay.mp4")
    folder = predict(source, tmp_path, model="equator", overlay=False).folder
    source = source.rename(folder / "overlay.mp4")  # kept with its result
    with pytest.raises(FileExistsError, match=r"overlay\.mp4: is not part of a result"):
        predict(source, tmp_path, model="equator", overwrite=True)
    assert source.read_bytes() == clip.read_bytes()


def test_a_name_that_looks_like_a_formula_or_markup_reaches_no_table_or_page(clip, tmp_path):
    source = shutil.copy(clip, tmp_path / "=SUM(1;2) <b onclick='x'> é: 100%d.mp4")
    result = predict(source, tmp_path, model="equator", fps=1)
    assert result.folder.name == source.stem
    assert set((result.folder / "frames.csv").read_text().partition("\n")[2]) <= set(
        "0123456789.,-\n"
    )
    assert "onclick" not in result._repr_html_()


def test_a_newer_or_pickled_result_is_refused_and_kept(clip, tmp_path):
    options = {"model": "equator", "overlay": False}
    folder = predict(clip, tmp_path, **options).folder
    np.save(folder / "saliency.npy", np.array([{"a": 1}]), allow_pickle=True)
    with pytest.raises(ValueError, match=r"damaged.*Python objects"):
        load_result(folder)
    (folder / "run.json").write_text('{"format_version": 2}')
    before = contents(folder)
    with pytest.raises(ValueError, match=r"run\.json: format version 2 is newer"):
        predict(clip, tmp_path, overwrite=True, **options)
    assert contents(folder) == before


def test_a_damaged_result_is_not_taken_for_finished(clip, tmp_path):
    array = predict(clip, tmp_path, model="equator").folder / "saliency.npy"
    array.write_bytes(array.read_bytes()[:9000])
    with pytest.raises(ValueError, match="damaged"):
        predict(clip, tmp_path, model="equator")
    assert len(predict(clip, tmp_path, model="equator", overwrite=True).maps) == 16


def test_without_a_folder_nothing_is_left_behind(clip):
    result = predict(clip, model="equator")
    folder = result.folder
    assert "<video" in result._repr_html_()
    del result
    gc.collect()
    assert not folder.parent.exists()
