"""The `salvit360` command."""

import json
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

import salvit360_nb
from footage import torchrun, write_video
from salvit360_nb import Predictor, load_result
from salvit360_nb.apps.reframing.keyframes import read_keyframes
from salvit360_nb.cli import _Log, _parser, main
from salvit360_nb.data.synthetic import Scene
from salvit360_nb.data.video.decoding import probe
from salvit360_nb.geometry.sphere import angle_between, lonlat_to_xyz

COMMAND = Path(sys.executable).with_name("salvit360")


def run(*arguments):
    try:
        return main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", COMMAND, "predict", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--projection" in done.stdout
    assert "salvit360_nb.cli" in imported
    assert not imported & {"torch", "numpy", "av"}


@pytest.mark.slow
def test_the_demo_finds_the_balloons_with_the_shipped_model(tmp_path):
    done = subprocess.run(
        [COMMAND, "demo"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "40/40" in done.stderr
    assert "Warning" not in done.stderr
    result = load_result(tmp_path / done.stdout.strip())
    for time, peak in zip(result.times, torch.tensor(result.peaks_deg).float(), strict=True):
        miss = angle_between(Scene().subject_directions(time), lonlat_to_xyz(peak.deg2rad()))
        assert miss.min().rad2deg() < 13  # a balloon's radius


def test_every_option_reaches_the_result(clip, tmp_path, tiny):
    options = "--fps 2 --start 0.5 --end 1.5 --size 10x20 --projection tsp --stereo tb --no-prior"
    options += " --no-overlay --precision bf16 --device cpu"
    assert run("predict", clip, "-o", tmp_path, "--model", tiny, *options.split()) == 0
    result = load_result(tmp_path / "clip")
    assert (result.times.tolist(), result.maps.shape, result.overlay) == (
        [0.5, 1],
        (2, 10, 20),
        None,
    )
    assert (result.run["input"]["projection"], result.run["input"]["stereo"]) == ("tsp", "tb")
    assert result.run["ran_on"] == {"device": "cpu", "precision": "bf16"}
    assert result.run["settings"]["prior"] is False


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--fps 0", "--fps must be"),
        ("--fps nan", "fps"),
        ("--start 9", "lasts only 2 s; lower --start"),
        ("--start 1 --end 1", "after start"),
        ("--size big", "120x240"),
        ("--size 0x4", "size"),
        ("--size 240x120", "height first"),
        ("--size 50000x100000", "at most 2160x4320"),
        ("--end inf", "end"),
        ("--projection fisheye", "cubemap"),
        ("--stereo lr", "sbs"),
        ("--model nope", "paver, equator"),
        ("--model .", "not a checkpoint"),
        ("--encoder .", "model.safetensors"),
        ("--device cuda:99", "not available"),
        ("--device abacus", "not available"),
        pytest.param("--model salvit360-paper", "and use --model FOLDER", marks=pytest.mark.slow),
        ("--precision fp8", "bf16"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(
    clip, tmp_path, capsys, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    assert run("predict", clip, *options.split()) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def commands():
    return _parser()._subparsers._group_actions[0].choices


@pytest.mark.parametrize(
    ("command", "python", "shell"),
    [
        ("predict", "a.mp4: pass `projection='eac'`, or", "a.mp4: pass --projection eac, or"),
        ("predict", "pass `projection='erp|cubemap'`.", "pass --projection erp|cubemap."),
        ("predict", "use `overwrite=True` `prior=False`", "use --overwrite --no-prior"),
        ("predict", "it's odd (is it `stereo`?), it's so", "it's odd (is it --stereo?), it's so"),
        ("predict", "`size=(12, 24)`; `encoder=`", "--size 12x24; --encoder"),
        ("predict", "out/a: use `model=FOLDER`", "out/a: use --model FOLDER"),
        ("train", "`sigma_deg` must be 1", "--sigma must be 1"),
        ("train", "`config={'dim': 8}`, `vac_mask=False`", "--set dim=8, --no-vac-mask"),
        ("quality", "`metrics=['psnr', 's_psnr']`", "--metrics psnr,s_psnr"),
        ("reframe", "use `fov=70.5` or `max_speed`", "use --fov 70.5 or --max-speed"),
    ],
)
def test_keywords_become_the_commands_own_flags(command, python, shell):
    assert _Log(commands()[command], []).with_flags(python) == shell


@pytest.mark.parametrize(
    "text",
    [
        "`del` the result, or lower `lr`",  # no option of predict
        "keep `prior=True`",  # no flag says so
        "my `start` clip.mp4: is empty",  # found in a folder or a list, not typed
        "pairs.csv: line 2: a `start` b.mp4: no such file",
        "was predicted from /day one/a `start` b.mp4; taking it",
        "has the cell 'a `start` b', not a number",
    ],
)
def test_what_is_not_the_commands_keyword_stays(text):
    assert _Log(commands()["predict"], []).with_flags(text) == text


@pytest.mark.parametrize("name", ["`start`.mp4", "a `overwrite=True` b", "it's `start` .mp4"])
def test_a_file_named_like_a_keyword_keeps_its_name(clip, tmp_path, capsys, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert run("predict", shutil.copy(clip, f"./{name}"), "--start=9") == 1
    assert capsys.readouterr().err == f"salvit360: {name}: lasts only 2 s; lower --start\n"


def test_a_warning_names_flags_too(capsys, monkeypatch):
    def warn(**_):
        warnings.warn("the table overrules `fov`", stacklevel=1)
        return []

    monkeypatch.setitem(vars(salvit360_nb), "reframe", warn)
    assert run("reframe", "a.mp4", "-o", "b.mp4") == 0
    assert capsys.readouterr().err == "salvit360: the table overrules --fov\n"


def test_only_the_command_line_names_flags():
    flags = {flag for one in commands().values() for flag in one._option_string_actions}
    named = [
        f"{path.name}: {flag}"
        for path in Path(salvit360_nb.__file__).parent.rglob("*.py")
        for flag in re.findall(r"(?<![\w-])--[a-z][\w-]*", path.read_text())
        if flag in flags - {"--help"} and path.name != "cli.py"
    ]
    assert named == []


def test_a_bad_input_does_not_stop_the_others(clip, tmp_path, capsys):
    bad = [tmp_path / f"{name}.mp4" for name in ("text", "empty", "folder", "loop", "missing")]
    bad[0].write_text("hello")
    bad[1].touch()
    bad[2].mkdir()
    bad[3].symlink_to(bad[3])
    good = shutil.copy(clip, tmp_path / f"{'long' * 62}.mp4")
    assert run("predict", *bad, good, "-o", tmp_path / "out", "--model", "equator") == 1
    printed = capsys.readouterr()
    lines = [line for line in printed.err.splitlines() if line.startswith("salvit360: ")]
    assert [line.split(": ")[1] for line in lines] == list(map(str, bad))
    assert "text.mp4: not a video" in lines[0]
    assert len(load_result(printed.out.strip()).maps) == 16


def test_a_failure_that_nobody_foresaw_does_not_stop_the_others(
    clip, tmp_path, capsys, monkeypatch
):
    moments, failures = Predictor.moments, [MemoryError()]

    def fail_once(*arguments):
        if failures:
            raise failures.pop()
        return moments(*arguments)

    monkeypatch.setattr(Predictor, "moments", fail_once)
    first = shutil.copy(clip, tmp_path / "first.mp4")
    assert run("predict", first, clip, "-o", tmp_path, "--model=equator", "--no-overlay") == 1
    printed = capsys.readouterr()
    assert f"salvit360: {first}: failed with MemoryError\n" in printed.err
    assert printed.out == f"{tmp_path / 'clip'}\n"


def test_an_interrupted_overwrite_does_not_begin_again(clip, tmp_path, capsys, monkeypatch):
    inputs, out = [shutil.copy(clip, tmp_path / f"{name}.mp4") for name in "abc"], tmp_path / "out"
    command = ["predict", *inputs, "-o", out, "--model=equator", "--no-overlay", "--overwrite"]
    moments, calls = Predictor.moments, []

    def counted(*arguments):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return moments(*arguments)

    monkeypatch.setattr(Predictor, "moments", counted)
    assert (run(*command), len(calls)) == (0, 3)
    assert (run(*command), len(calls)) == (130, 5)  # a is done again, and b is interrupted
    assert (run(*command), len(calls)) == (0, 7)
    assert capsys.readouterr().err.count("already done") == 1
    assert not list(out.rglob(".*"))


def test_inputs_with_one_stem_never_share_a_folder(clip, tmp_path, capsys):
    sources = []
    for day in ("monday", "tuesday"):
        (tmp_path / day).mkdir()
        sources.append(shutil.copy(clip, tmp_path / day))

    def folders(out, *inputs):
        assert (
            run("predict", *inputs, "-o", tmp_path / out, "--model", "equator", "--overwrite") == 0
        )
        return [Path(line).name for line in capsys.readouterr().out.splitlines()]

    together = folders("together", *sources)
    assert len(set(together)) == 2
    assert "clip" not in together
    assert folders("together", sources[0]) == together[:1]
    assert folders("apart", sources[0]) + folders("apart", sources[1]) == ["clip", together[1]]


def test_quality_agreement_and_reframe_take_their_options(clip, pictures, tmp_path, capsys):
    rows = ["reference,impaired,dmos"]
    for level in range(1, 6):
        coarse = [picture // (8 * level) * (8 * level) for picture in pictures]
        rows.append(f"{clip},{write_video(tmp_path / f'{level}.mp4', coarse)},{10 * level}")
    (tmp_path / "pairs.csv").write_text("\n".join(rows))

    def printed(*arguments, status=0):
        assert main([*map(str, arguments)]) == status
        return capsys.readouterr().out

    report = json.loads(printed("quality", clip, tmp_path / "1.mp4", "--json", "--model=equator"))
    assert set(report["mean"]) == {"psnr", "ws_psnr", "s_psnr"}
    assert report["weights"]["kind"] == "saliency"
    assert "SRCC" in printed("agreement", tmp_path / "pairs.csv", "--metrics=psnr")
    (tmp_path / "5.mp4").unlink()
    printed("agreement", tmp_path / "pairs.csv", "--metrics=psnr", status=1)

    options = ["--model=equator", "--size=90", "--aspect=9:16", "--fov=60", "--max-speed=20"]
    video, keyframes = printed("reframe", clip, "-o", tmp_path / "flat.mp4", *options).splitlines()
    assert probe(video).size == (160, 90)
    assert read_keyframes(keyframes).poses_deg[0, 2] == 60


@pytest.mark.slow
def test_two_processes_do_each_input_once_and_outlast_a_bad_one(clip, tmp_path):
    copies = [tmp_path / name for name in ("a/same.mp4", "b/same.mp4", "c.mp4", "d.mp4")]
    for path in copies:
        path.parent.mkdir(exist_ok=True)
        shutil.copy(clip, path)
    inputs = [tmp_path / "missing.mp4", *copies, copies[2]]
    done = torchrun("predict", *inputs, "--model=equator", "-o", tmp_path / "out")
    assert done.returncode == 1
    assert done.stderr.count("missing.mp4: no such file") == 1
    made_from = [load_result(line).run["input"]["path"] for line in done.stdout.splitlines()]
    assert sorted(made_from) == [str(path.resolve()) for path in copies]
