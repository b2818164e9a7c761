"""Removes saved widgets from the notebooks, so that their stored pictures show instead.

A widget lives in its kernel. What a notebook saves of one is megabytes of state, or else a
reference that JupyterLab shows as an error. nbdev-clean keeps both.
"""

from pathlib import Path

import nbformat

for path in Path(__file__).parent.parent.glob("nbs/**/*.ipynb"):
    if ".ipynb_checkpoints" in path.parts:
        continue
    notebook = nbformat.read(path, 4)
    outputs = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    removed = [data.pop("application/vnd.jupyter.widget-view+json", None) for data in outputs]
    if notebook.metadata.pop("widgets", None) or any(removed):
        nbformat.write(notebook, path)
