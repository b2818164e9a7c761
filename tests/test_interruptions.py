"""Ctrl-C, a kill and a full disk: nothing is lost, and the same command carries on."""

import errno
import itertools
import os
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import pytest
import torch

from footage import write_video
from salvit360_nb import Predictor, load_model, load_result, predict, reframe
from salvit360_nb.checkpoints import save_model
from salvit360_nb.cli import main
from salvit360_nb.data.storage import FolderFormat
from salvit360_nb.data.video.opening import Video
from salvit360_nb.gaze.model import GazeConfig, GazeModel
from salvit360_nb.inference.results import OVERLAY_SIZE, RESULT, Moment, salvage, write_moments
from salvit360_nb.paver.encoder import BACKBONES
from salvit360_nb.paver.model import Paver, PaverConfig

resource = pytest.importorskip("resource", reason="needs fork and limits on file size")
PAIR = FolderFormat("pair", "pair.json", ("a", "b", "c"), version=1)
QUIET = {"fps": 10, "size": (30, 60), "progress": False, "projection": "erp", "stereo": "mono"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def hidden(folder):
    return list(folder.rglob(".*"))


def shown(path):
    """The times and small pictures of a video's frames."""
    with av.open(f"file:{path}") as file:
        frames = [
            (f.time, f.to_ndarray(width=96, height=48, format="rgb24")) for f in file.decode()
        ]
    return [time for time, _ in frames], np.stack([picture for _, picture in frames]).astype(float)


@contextmanager
def room_for(size):
    """A disk on which no file can grow past this many bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def stopped(predictor, after):
    """The predictor, with Ctrl-C pressed once it has given this many maps."""

    class Stopped(Predictor):
        def __init__(self):
            vars(self).update(vars(predictor))

        def moments(self, *arguments):
            yield from itertools.islice(super().moments(*arguments), after)
            raise KeyboardInterrupt

    return Stopped()


# Folders


def write_pair(folder, text, names, **how):
    with PAIR.write(folder, {"text": text}, **how) as draft:
        for name in names:
            (draft / name).write_text(text)


def killed_at(step, work):
    """Whether a child process was killed just before its step-th change to a folder."""
    if (child := os.fork()) == 0:
        steps = itertools.count()

        def mortal(call):
            def die_or_call(*arguments, **options):
                if next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return call(*arguments, **options)

            return die_or_call

        try:
            for name in ("rename", "replace", "unlink", "rmdir", "mkdir", "fsync"):
                setattr(os, name, mortal(getattr(os, name)))
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("earlier", [True, False])
def test_a_kill_at_any_step_leaves_the_old_folder_or_the_new(tmp_path, earlier):
    seen = []
    for step in itertools.count():
        folder = tmp_path / str(step) / "pair"
        if earlier:
            write_pair(folder, "old", "ab")
            (folder / "notes").write_text("mine")
        if not killed_at(step, lambda f=folder: write_pair(f, "new", "bc", overwrite=True)):
            break
        vouched = (folder / "pair.json").exists() and contents(folder)  # as other programs see it
        seen.append(text := PAIR.read(folder)["text"] if PAIR.exists(folder) else None)
        files = contents(folder) if text else {}
        expected = dict.fromkeys({"old": "ab", "new": "bc", None: ""}[text], str(text).encode())
        assert {name: files[name] for name in "abc" if name in files} == expected
        assert not vouched or {vouched.get(name) for name in "abc"} - {None} in ({b"old"}, {b"new"})

        write_pair(folder, "next", "a", overwrite=True)
        assert set(contents(folder)) == {"a", "pair.json", *["notes"] * earlier}
        assert not hidden(folder.parent)
    assert [text for text, _ in itertools.groupby(seen)] == ["old" if earlier else None, "new"]


def test_a_second_run_does_not_touch_a_running_one(tmp_path):
    with PAIR.write(tmp_path / "pair", {"text": "first"}) as draft:
        (draft / "a").write_text("first")
        with pytest.raises(OSError, match="another run is writing it"):
            write_pair(tmp_path / "pair", "second", "a")
    assert (tmp_path / "pair/a").read_text() == "first"


def test_a_folder_that_exists_is_filled_from_within(tmp_path):
    """It may be a mounted disk, into which nothing can be renamed from its parent."""
    with PAIR.write(tmp_path, {}) as draft:
        assert tmp_path in draft.parents


# Carrying on


def small(name):
    torch.manual_seed(0)
    backbone = BACKBONES["vit-ti16"][0]
    if name == "gaze":
        return GazeModel(
            GazeConfig(backbone, 32, (1,), 8, steady=1, cut=2, window=4, span=2, fps=20)
        )
    if name == "paver":
        return Paver(PaverConfig("vit-ti16", height=32))
    model = load_model("salvit360-paper", side=32, dim=16, depth=1, window=4, ema=0.9)
    model.untrained = False
    return model


@pytest.mark.parametrize(("name", "redone"), [("gaze", 12), ("paver", 5), ("salvit360", 12)])
@pytest.mark.parametrize("timing", ["every frame", "by the clock"])
@pytest.mark.slow
def test_a_resumed_prediction_equals_an_unbroken_one(name, redone, timing, pictures, tmp_path):
    times = [k / 12 + 0.03 * (k % 3 == 1) for k in range(24)]
    path = write_video(tmp_path / "a.mp4", [p[::4, ::4] for p in (pictures * 2)[:24]], times=times)
    options = QUIET | {"overlay": False, "fps": 99 if timing == "every frame" else 11, "start": 0.1}
    predictor, encoded = Predictor(small(name), "cpu", "fp32"), []
    whole = predict(path, tmp_path / "whole", model=predictor, **options).folder
    count = len(load_result(whole).maps)
    for after in (3, count - 7):
        with pytest.raises(KeyboardInterrupt):
            predict(path, tmp_path / "parts", model=stopped(predictor, after), **options)
        assert not (tmp_path / "parts/a").exists()

    predictor.model.encoder.register_forward_pre_hook(lambda *_: encoded.append(1))
    assert contents(
        predict(path, tmp_path / "parts", model=predictor, **options).folder
    ) == contents(whole)
    assert len(encoded) <= 4 + redone
    assert not hidden(tmp_path)


@pytest.fixture(scope="module")
def equator():
    return Predictor("equator")


@pytest.fixture(scope="module")
def unbroken(clip, equator, tmp_path_factory):
    return predict(clip, tmp_path_factory.mktemp("unbroken"), model=equator, **QUIET)


def assert_same(result, unbroken):
    assert contents(result.folder) == contents(unbroken.folder)
    times, pictures = shown(result.overlay)
    assert times == pytest.approx(unbroken.times.tolist())
    assert abs(pictures[1:] - pictures[:-1]).max((1, 2, 3)).min() > 20  # no frame is repeated


def test_a_resumed_overlay_is_whole(clip, equator, unbroken, tmp_path):
    for after in (0, 1, 9):
        with pytest.raises(KeyboardInterrupt):
            predict(clip, tmp_path, model=stopped(equator, after), **QUIET)
    assert_same(predict(clip, tmp_path, model=equator, **QUIET), unbroken)


@pytest.mark.parametrize("fps", [99, 7])  # every frame, and by the clock
def test_a_resumed_overlay_of_a_part_starts_on_the_right_frame(pictures, equator, tmp_path, fps):
    times = [k / 12 + 0.03 * (k % 3 == 1) for k in range(12)]
    path = write_video(tmp_path / "a.mp4", pictures[:12], times=times)
    options = QUIET | {"fps": fps, "start": 0.15, "end": 0.8}
    whole = predict(path, tmp_path / "whole", model=equator, **options)
    with pytest.raises(KeyboardInterrupt):
        predict(path, tmp_path, model=stopped(equator, 3), **options)
    resumed = predict(path, tmp_path, model=equator, **options)
    assert contents(resumed.folder) == contents(whole.folder)


def test_an_unbroken_run_decodes_the_video_once(clip, equator, monkeypatch):
    frames, passes = Video.frames, []
    monkeypatch.setattr(Video, "frames", lambda *given: passes.append(1) or frames(*given))
    assert predict(clip, model=equator, **QUIET | {"fps": 2}).overlay
    assert len(passes) == 1


@pytest.mark.parametrize("name", ["maps.f16", "frames.csv", "saliency.npy", "overlay.mp4"])
def test_a_file_that_is_cut_anywhere_gives_up_only_what_is_not_whole(name, tmp_path):
    pictures = [torch.full((3, *OVERLAY_SIZE), 50 * k, dtype=torch.uint8) for k in range(4)]
    moments = list(map(Moment, [0, 0.5, 0.5, 1.5], torch.rand(4, 4, 8), pictures))  # two at once
    (whole := tmp_path / "whole").mkdir()
    write_moments(whole, moments, (4, 8), 2)
    counts, length = [], (whole / name).stat().st_size
    for cut in (0, 3, length // 2, length - 1):
        draft = shutil.copytree(whole, tmp_path / str(cut))
        os.truncate(draft / name, cut)
        counts.append(len(done := salvage(draft, (4, 8))))
        write_moments(draft, moments[len(done) :], (4, 8), 2, done, pictures)
        assert contents(draft) == contents(whole)
    assert (counts[0], counts[-1]) == ((0, 3) if name in ("maps.f16", "frames.csv") else (4, 4))
    assert shown(whole / "overlay.mp4")[0] == pytest.approx([0, 0.5, 0.5, 1.5], abs=1e-4)


@pytest.mark.parametrize("change", ["setting", "model", "input"])
def test_another_job_does_not_continue_from_the_draft(clip, equator, tmp_path, change):
    source, options = shutil.copy(clip, tmp_path / "a.mp4"), QUIET | {"overlay": False}
    with pytest.raises(KeyboardInterrupt):
        predict(source, tmp_path, model=stopped(equator, 9), **options)
    (draft,) = tmp_path.glob(".partial-*/draft/maps.f16")
    draft.write_bytes(bytes(draft.stat().st_size))
    model = load_model("equator", scale_deg=30) if change == "model" else equator
    if change == "input":
        os.utime(source, (0, 0))
    result = predict(source, tmp_path, model=model, prior=change != "setting", **options)
    assert result.maps.min() > 0
    assert not hidden(tmp_path)


def test_an_unfinished_result_keeps_its_name_from_a_namesake(clip, equator, tmp_path):
    options = QUIET | {"overlay": False}
    with pytest.raises(KeyboardInterrupt):
        predict(clip, tmp_path, model=stopped(equator, 9), **options)
    other = predict(shutil.copy(clip, tmp_path), tmp_path, model=equator, **options)
    assert other.folder.name.startswith("clip-")
    assert RESULT.unfinished(tmp_path / "clip")["input"]["path"] == str(clip.resolve())


# Files that cannot be changed


@contextmanager
def refusing(number, refuses):
    """A system that fails with this error number to change the paths that `refuses` picks."""

    def guarded(call):
        def refuse_or_call(*arguments, **options):
            if any(isinstance(path, Path) and refuses(path) for path in arguments):
                raise OSError(number, os.strerror(number))
            return call(*arguments, **options)

        return refuse_or_call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir", "mkdir"):
            patch.setattr(os, name, guarded(getattr(os, name)))
        yield


def held(path):
    """Windows, simulated: a file that is mapped can be neither replaced, renamed nor deleted."""
    return refusing(errno.EACCES, path.__eq__)


def read_only():
    return refusing(errno.EROFS, lambda path: True)


def test_a_result_that_is_held_open_stays_whole_and_the_new_one_waits(
    clip, equator, unbroken, tmp_path
):
    old = predict(clip, tmp_path, model=equator, **QUIET | {"overlay": False, "fps": 1})
    before, options = contents(old.folder), QUIET | {"overwrite": True}
    with held(old.folder / "saliency.npy"):
        for _ in range(2):
            with pytest.raises(PermissionError, match=r"saliency\.npy: is in use.*`del` the"):
                predict(clip, tmp_path, model=equator, **options)
            assert contents(old.folder) == before
            assert np.array_equal(load_result(old.folder).maps, old.maps)

    class CarryingOn(Predictor):
        def moments(self, video, settings, done):
            assert len(done) == len(unbroken.maps)
            yield from super().moments(video, settings, done)

    assert_same(predict(clip, tmp_path, model=CarryingOn("equator"), **options), unbroken)
    assert not hidden(tmp_path)


@pytest.mark.parametrize("name", ["a", "b", "pair.json"])  # deleted, replaced, and the manifest
def test_new_files_that_cannot_be_resumed_are_kept_where_the_error_says(tmp_path, name):
    write_pair(tmp_path, "old", "ab")
    before = contents(tmp_path)
    with held(tmp_path / name), pytest.raises(PermissionError, match="is in use") as caught:
        write_pair(tmp_path, "new", "bc", overwrite=True)
    assert contents(tmp_path) == before
    kept = Path(str(caught.value).split("kept in ")[1])
    assert (PAIR.read(kept)["text"], (kept / "c").read_text()) == ("new", "new")


def test_a_folder_on_a_read_only_disk_opens_whenever_it_is_whole(tmp_path):
    write_pair(folder := tmp_path / "pair", "old", "ab")
    with read_only():
        assert PAIR.read(folder)["text"] == "old"
    (folder / ".whole").mkdir()  # as a kill after the last move leaves it
    with read_only():
        assert PAIR.read(folder)["text"] == "old"

    write_pair(tmp_path / "new", "new", "ab")
    (tmp_path / "new").replace(folder / ".whole")  # and before the first
    for system in (read_only(), held(folder / "b")):
        with system, pytest.warns(UserWarning, match="opening the files from before"):
            assert (PAIR.read(folder)["text"], (folder / "a").read_text()) == ("old", "old")

    (folder / "pair.json").unlink()  # and between them
    with read_only(), pytest.raises(OSError, match=r"half replaced.*copy it"):
        PAIR.read(folder)
    assert (PAIR.read(folder)["text"], (folder / "a").read_text()) == ("new", "new")
    assert not hidden(tmp_path)


# A full disk


@pytest.mark.parametrize("share", [0.5, 0.999])  # while predicting, and while closing the overlay
def test_a_full_disk_spares_the_earlier_result(clip, equator, unbroken, tmp_path, share):
    options = QUIET | {"model": equator, "overwrite": True}
    folder = predict(clip, tmp_path, **options | {"overlay": False, "fps": 1}).folder
    before, room = contents(folder), int(share * unbroken.overlay.stat().st_size)
    with pytest.raises(OSError, match="clip: file too large; make room"), room_for(room):
        predict(clip, tmp_path, **options)
    assert contents(folder) == before
    assert RESULT.unfinished(folder)  # with the maps that it had made
    assert_same(predict(clip, tmp_path, **options), unbroken)
    assert not hidden(tmp_path)


@pytest.mark.parametrize("short_by", [1, 1500])
def test_a_full_disk_spares_the_earlier_reframed_video(clip, unbroken, tmp_path, short_by):
    options = {"saliency": unbroken, "size": 72, "overwrite": True, "progress": False}
    video = reframe(clip, tmp_path / "flat.mp4", **options).video
    before, room = contents(tmp_path), video.stat().st_size - short_by
    with pytest.raises(OSError, match=r"flat\.mp4: file too large"), room_for(room):
        reframe(clip, video, **options)
    assert (contents(tmp_path), hidden(tmp_path)) == (before, [])


def test_a_reframed_video_never_has_another_ones_keyframes(clip, unbroken, tmp_path, monkeypatch):
    options = {"saliency": unbroken, "size": 36, "overwrite": True, "progress": False}
    made, replace = reframe(clip, tmp_path / "flat.mp4", **options), Path.replace

    def stop_after_one(draft, path):
        replace(draft, path)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stop_after_one)
        reframe(clip, made.video, fov=60, **options)
    assert list(contents(tmp_path)) == ["flat.mp4"]
    assert reframe(clip, made.video, fov=60, **options).keyframes.read_text().endswith(",60\n")


@pytest.mark.slow
def test_a_full_disk_spares_the_checkpoint_and_the_training_state(study, tmp_path, capsys):
    command = ["train", str(study), "-o", str(tmp_path), "--model=salvit360-paper", "--resume"]
    command += [
        "--cache-gb=0",
        *(f"--set={s}" for s in ("side=32", "dim=16", "depth=1", "window=2")),
    ]
    assert main([*command, "--steps=1"]) == 0
    before, model = contents(tmp_path), load_model(tmp_path)
    with room_for(9999):
        assert main([*command, "--steps=2"]) == 1
    state = tmp_path / "training-state.safetensors"
    assert f"salvit360: {state}: file too large; make room" in capsys.readouterr().err
    with pytest.raises(OSError, match="file too large"), room_for(9999):
        save_model(model, tmp_path, overwrite=True)
    assert (contents(tmp_path), hidden(tmp_path)) == (before, [])


def test_a_full_disk_is_one_line_and_the_next_input_is_tried(clip, pictures, tmp_path, capsys):
    short = write_video(tmp_path / "short.mp4", pictures[:1])
    command = ["predict", clip, short, "-o", tmp_path, "--model=equator", "--no-overlay"]
    with room_for(200_000):
        status = main([str(word) for word in command])
    printed = capsys.readouterr()
    (line,) = [line for line in printed.err.splitlines() if line.startswith("salvit360:")]
    assert (status, printed.out, "make room" in line) == (1, f"{tmp_path / 'short'}\n", True)
