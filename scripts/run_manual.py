"""Runs the commands and snippets of the README and docs/, a page at a time, on made-up files.

Training commands stop after one step. Lines that install, test, time or need a GPU or outside data
are listed and not run. Name some pages to run only those.
"""

import os
import re
import shutil
import subprocess
import sys
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import av

from salvit360_nb.data.datasets import write_simulated_study
from salvit360_nb.data.synthetic import Scene
from salvit360_nb.render import to_image

ROOT = Path(__file__).resolve().parent.parent
NOT_RUN = r"^(make|pip|jupyter|nbdev_test|ffmpeg)\b|--multi_gpu|FLAT_GAZE|heads/gaze|VIDEO"


def encode(path: Path, picture, quantiser: int) -> None:
    """Two frames, as the manual's raw reference has them."""
    with av.open(path, "w") as file:
        codec, options = ("rawvideo", {}) if quantiser == 0 else ("libx264", {"qp": str(quantiser)})
        stream = file.add_stream(codec, Fraction(30000, 1001), options, width=3840, height=1920)
        for _ in range(2):
            file.mux(stream.encode(av.VideoFrame.from_image(picture)))
        file.mux(stream.encode(None))


def make_files(folder: Path) -> None:
    for split, seeds in [("train", range(2)), ("valid", range(2, 3)), ("test", range(3, 4))]:
        write_simulated_study(folder / "study" / split, seeds, seconds=0.5)
    shutil.copytree(folder / "study", folder / "DATA")
    shutil.copy(Scene().save(folder / "tour.mp4", seconds=1), folder / "copy.mp4")
    (picture := to_image(Scene().frame(0))).save(folder / "view.jpg")
    rows = [f"reference.mp4,{qp}.mp4,{2 * qp}" for qp in range(20, 50, 5)]
    (folder / "pairs.csv").write_text("\n".join(["reference,impaired,dmos", *rows]))
    encode(folder / "reference.yuv", picture, 0)
    for name, qp in {"reference": 5, "impaired": 35, **{q: q for q in range(20, 50, 5)}}.items():
        encode(folder / f"{name}.mp4", picture, qp)
    (folder / "benchmarks").symlink_to(ROOT / "benchmarks")


def run_page(page: Path, files: Path) -> bool:
    blocks = re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    snippets = "\n".join(code for kind, code in blocks if kind == "python")
    lines = [line for kind, code in blocks if kind == "sh" for line in code.splitlines()]
    jobs = {"the Python snippets": [sys.executable, "-c", snippets]} if snippets else {}
    for line in filter(None, (line.split(" #")[0].strip() for line in lines)):
        if re.search(NOT_RUN, line):
            print(f"{page.name}: not run: {line}")
        else:
            jobs[line] = ["bash", "-c", line + " --steps 1 --overwrite" * (" train " in line)]
    passed = True
    with TemporaryDirectory() as scratch:
        for name, command in jobs.items():
            folder = Path(scratch, "sh" if command[0] == "bash" else "python")
            if not folder.exists():
                shutil.copytree(files, folder, symlinks=True)
            done = subprocess.run(
                command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
            )
            print(f"{page.name}: {'FAILED' if done.returncode else 'ran'}: {name}", flush=True)
            if done.returncode:
                passed = False
                print(done.stderr[-2000:])
    return passed


if __name__ == "__main__":
    pages = [*map(Path, sys.argv[1:])] or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    with TemporaryDirectory() as made:
        make_files(Path(made))
        sys.exit(not all([run_page(page, Path(made)) for page in pages]))  # noqa: C419
