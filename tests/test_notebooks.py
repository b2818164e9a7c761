"""Every notebook runs, and the package is what the notebooks export."""

import ast
import multiprocessing
import re
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import grimp
import nbdev.test
import nbformat
import pytest

ROOT, BIN = Path(__file__).parent.parent, Path(sys.executable).parent
NOTEBOOKS = sorted(p for p in ROOT.glob("nbs/**/*.ipynb") if ".ipynb_checkpoints" not in p.parts)
COURSE = sorted(ROOT.glob("nbs/[1-9]_*/*.ipynb"))
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def name(path):
    return path.relative_to(ROOT / "nbs").with_suffix("").as_posix()


def sources(root):
    paths = [*root.glob("salvit360_nb/**/*.py"), *root.glob("nbs/**/*.ipynb")]
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def broken_links(prose, folder):
    """The links and pictures of some Markdown that name no file, or no heading of a page."""
    prose, broken = re.sub(r"```.*?```|`[^`\n]*`", "", prose, flags=re.DOTALL), []
    for file, anchor in re.findall(r"\]\(([^\s):#]+)(?:#([^)]*))?\)", prose):
        if not (path := folder / file).exists():
            broken.append(file)
        elif anchor and path.suffix == ".md":
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            if anchor not in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]:
                broken.append(f"{file}#{anchor}")
    return broken


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_links_of_a_page_lead_somewhere(path):
    assert broken_links(path.read_text(), path.parent) == []


def test_a_chapter_imports_no_later_chapter():
    found = [re.search(r"#\| default_exp ([\w.]+)", path.read_text()) for path in COURSE]
    modules = [f"salvit360_nb.{match[1]}" for match in found if match]
    imports = grimp.build_graph("salvit360_nb", cache_dir=None).find_modules_directly_imported_by
    early = [
        (m, later) for k, m in enumerate(modules) for later in imports(m) & {*modules[k + 1 :]}
    ]
    assert len(modules) > 10 and early == []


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


@pytest.mark.parametrize("path", NOTEBOOKS, ids=name)
def test_what_the_notebook_stores_is_fit_to_read(path):
    cells, text = nbformat.read(path, 4).cells, path.read_text()
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    printed = "\n".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs)
    assert (outputs or "library" in path.parts) and path.stat().st_size < 1_000_000
    assert "application/vnd.jupyter.widget" not in text, "run `make export`"
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]
    assert not re.search(r"Warning|(?<![\w.>])/(tmp|home|root|work|Users|var)/", printed)
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert broken_links(prose, path.parent) == []
    assert path not in COURSE or "<details><summary>Solution" in prose


@pytest.fixture(scope="module")
def processes():
    """Starts fresh processes that have imported the slow libraries already, but not our package."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "timm", "nbdev.test", "matplotlib.figure", "av"])
    return context


def with_solutions(path):
    """The notebook, in which each exercise must fail unanswered and pass with its solution."""
    notebook = nbformat.read(path, 4)
    for exercise, folded in zip(notebook.cells, notebook.cells[1:], strict=False):
        if folded.source.startswith("<details><summary>Solution"):
            (solution,) = re.findall(r"```python\n(.*?)```", folded.source, re.DOTALL)
            check = ast.unparse(ast.parse(exercise.source).body[-1])
            assert check.startswith("check(")
            exercise.source += f"\nassert not {check}\n{solution}\nassert {check}"
    return notebook


@pytest.mark.parametrize("path", NOTEBOOKS, ids=name)
def test_the_notebook_runs_with_its_solutions(path, processes, tmp_path):
    nbformat.write(with_solutions(path), copy := tmp_path / path.name)
    with ProcessPoolExecutor(1, processes) as process:
        passed, _ = process.submit(nbdev.test.test_nb, copy, do_print=True, showerr=True).result()
    assert passed


@pytest.mark.slow
def test_the_documented_command_runs_a_notebook():
    done = subprocess.run(
        [BIN / "nbdev_test", NOTEBOOKS[1]], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Success." in done.stdout
