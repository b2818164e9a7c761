"""Each widget in a real JupyterLab. SALVIT360_SCREENSHOTS names a folder for their pictures."""

import os
import shutil

import ipywidgets
import pytest
from playwright.sync_api import expect

from lab import BROWSER, open_lab

pytestmark = [
    pytest.mark.skipif(
        not BROWSER, reason="no browser: install chromium, or name one in SALVIT360_BROWSER"
    ),
    pytest.mark.skipif(
        ipywidgets.__version__.startswith("7."), reason="the notebooks extra needs ipywidgets 8"
    ),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(server, request):
    yield server
    if folder := os.environ.get("SALVIT360_SCREENSHOTS"):
        server.output.screenshot(path=f"{folder}/{request.node.name}.png")
    problems, server.problems = server.problems, []
    assert not problems


@pytest.mark.parametrize(
    ("widget", "label", "picture"),
    [
        ("globe", "turn", 0),
        ("tangent", "field of view", 2),
        ("embedding", "view", 0),
        ("attention", "block", 0),
        ("vac", "colours", 0),
        ("patch", "patch row", 0),
        ("paver", "σ", 6),
        ("metrics", "move east", 1),
    ],
)
def test_a_slider_changes_the_picture(lab, widget, label, picture):
    lab.show(f"{widget}_widget()")
    with lab.changing(picture):
        lab.control(label).press("ArrowRight")


def test_pointing_at_either_picture_marks_the_other(lab):
    lab.show("globe_widget()")
    with lab.changing(0):
        lab.point(1, 0.25, 0.5)
    expect(lab.output).to_contain_text("erp: longitude -90°, latitude 0°")
    with lab.changing(1):
        lab.point(0, 0.5, 0.3)
    with lab.changing(1):
        lab.control("projection").select_option("eac")


def test_a_chart_follows_its_controls(lab):
    lab.show("metrics_widget()")
    chart = lab.output.locator(".js-plotly-plot").first
    before = chart.locator(".bartext").all_text_contents()
    lab.control("protocol").select_option("paver")
    expect(chart).to_contain_text("Protocol paver", timeout=30_000)
    assert before and chart.locator(".bartext").all_text_contents() != before


def test_the_viewer_plays_looks_around_and_keeps_names_as_text(lab, study, tiny, tmp_path):
    video = study / "test/scene-5.mp4"
    model = shutil.copytree(tiny, tmp_path / "<img src=x>")
    runs = [f"predict({str(video)!r}, model={str(m)!r}, progress=False)" for m in ("gaze", model)]
    lab.show(f"explore({', '.join(runs)})")
    expect(lab.output).to_contain_text("<img src=x> at 0.00 s")
    with lab.changing(0):
        lab.control("recorded gaze").uncheck()
    with lab.changing(0):
        lab.control("recorded gaze").check()
    with lab.changing(1):
        lab.point(1, 0.5, 0.5)
        lab.page.mouse.down()
        lab.point(1, 0.7, 0.6, steps=5)
        lab.page.mouse.up()
    lab.output.locator(".widget-play button").first.click()
    expect(lab.output.locator(".title").first).to_have_text("1. gaze at 0.88 s", timeout=30_000)
