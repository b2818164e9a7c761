"""Every notebook runs, and the package is what the notebooks export."""

import multiprocessing
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbdev.test
import pytest

ROOT, BIN = Path(__file__).parent.parent, Path(sys.executable).parent
NOTEBOOKS = sorted(ROOT.glob("nbs/*.ipynb"))


def sources(root):
    paths = [*root.glob("salvit360_nb/**/*.py"), *root.glob("nbs/*.ipynb")]
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def test_the_package_matches_the_notebooks(tmp_path):
    """Exports into an empty package, so that a module whose notebook is gone shows up too."""
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    (tmp_path / "salvit360_nb").mkdir()
    for name in ("pyproject.toml", "salvit360_nb/__init__.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    for tool in ("nbdev-clean", "nbdev-export"):
        subprocess.run([BIN / tool], cwd=tmp_path, check=True)
    fresh, ours = sources(tmp_path), sources(ROOT)
    stale = sorted(name for name in {*fresh, *ours} if fresh.get(name) != ours.get(name))
    assert not stale, "run `make export`, and delete any module that has no notebook"


@pytest.fixture(scope="module")
def processes():
    """Starts fresh processes that have imported the slow libraries already, but not our package."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "timm", "nbdev.test", "matplotlib.figure", "av"])
    return context


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs_in_a_process_of_its_own(path, processes):
    with ProcessPoolExecutor(1, processes) as process:
        passed, _ = process.submit(nbdev.test.test_nb, path, do_print=True, showerr=True).result()
    assert passed


def test_the_documented_command_runs_a_notebook():
    done = subprocess.run(
        [BIN / "nbdev_test", NOTEBOOKS[1]], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Success." in done.stdout
