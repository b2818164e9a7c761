"""A real JupyterLab on loopback, with one notebook open in headless Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import sync_playwright

BROWSER = shutil.which(os.environ.get("SALVIT360_BROWSER", "chromium"))
PRELUDE = """
from salvit360_nb import explore, predict
from salvit360_nb.viz.widgets.geometry import globe_widget, tangent_widget
from salvit360_nb.viz.widgets.metrics import metrics_widget
from salvit360_nb.viz.widgets.paver import patch_widget, paver_widget
from salvit360_nb.viz.widgets.salvit import attention_widget, embedding_widget, vac_widget
"""
_RUN = """async (code) => {
  const notebook = window.jupyterapp.shell.currentWidget.content;
  notebook.activeCellIndex = 0;
  notebook.activeCell.model.sharedModel.setSource(code);
  return await window.jupyterapp.commands.execute("notebook:run-cell");
}"""


@contextmanager
def _server(folder):
    """The address of a notebook on a server that reads and writes only within `folder`."""
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=kernel)
    nbformat.write(notebook, folder / "widgets.ipynb")
    settings = folder / "config/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    homes = {f"JUPYTER_{n.upper()}_DIR": str(folder / n) for n in ("config", "data", "runtime")}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        "--LabApp.extension_manager=readonly",
    ]
    env = os.environ | homes | {"JUPYTER_TOKEN": (token := secrets.token_hex())}
    with (
        (log := folder / "server.log").open("w") as file,
        subprocess.Popen(command, cwd=folder, env=env, stdout=file, stderr=file) as server,
    ):
        try:
            while "is running at" not in log.read_text():
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            info = json.loads(next(folder.glob("runtime/jpserver-*.json")).read_text())
            yield f"{info['url']}lab/tree/widgets.ipynb?token={token}"
        finally:
            server.terminate()


class Lab:
    """The open notebook. `problems` collects console errors, and requests for other hosts."""

    def __init__(self, page, url):
        self.page, self.problems = page, []
        page.set_default_timeout(120_000)
        page.on("console", lambda line: line.type == "error" and self.problems.append(line.text))
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.route(lambda to: not to.startswith(("http://127.0.0.1:", "blob:")), self._refuse)
        page.goto(url)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
        )
        page.evaluate("window.jupyterapp.shell.collapseLeft()")
        self.output = page.locator(".jp-Cell-outputArea")
        self.run(PRELUDE)

    def _refuse(self, route):
        self.problems.append(f"asked for {route.request.url}")
        route.abort()

    def run(self, code):
        assert self.page.evaluate(_RUN, code), self.output.inner_text()

    def show(self, code):
        """Run a cell that ends in a widget, and wait until all its panels are drawn."""
        self.run(f"board = {code}\nprint(len(board.panels))\nboard")
        count = int(self.output.locator("pre").first.inner_text())
        self.output.locator("canvas[aria-label], .js-plotly-plot").nth(count - 1).wait_for()

    def control(self, label):
        """The handle of a slider, a menu or a check box."""
        box = self.output.locator(".widget-inline-hbox").filter(has_text=label).first
        return box.locator(".noUi-handle, select, input").first

    def pixels(self, place):
        return self.output.locator("canvas").nth(place).evaluate("canvas => canvas.toDataURL()")

    @contextmanager
    def changing(self, place):
        """Waits, on leaving, until a picture differs from what it was on entering."""
        before = self.pixels(place)
        yield
        self.page.wait_for_function(
            "([canvas, before]) => canvas.toDataURL() != before",
            arg=[self.output.locator("canvas").nth(place).element_handle(), before],
            timeout=30_000,
        )

    def point(self, place, u, v, steps=1):
        """Move the mouse to a place in a picture."""
        box = self.output.locator("canvas").nth(place).bounding_box()
        self.page.mouse.move(box["x"] + u * box["width"], box["y"] + v * box["height"], steps=steps)


@contextmanager
def open_lab(folder: Path):
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with _server(folder) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=flags)
        yield Lab(browser.new_page(viewport={"width": 1200, "height": 1300}), url)
