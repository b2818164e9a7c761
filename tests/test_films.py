"""Flat video with gaze, and how it is put on the sphere."""

import numpy as np
import pytest
import torch

from footage import write_video
from salvit360_nb.data.films import film_collage, read_films, record, screen_scores, wall
from salvit360_nb.geometry.resampling import convert
from salvit360_nb.geometry.sphere import MAP_SIZE
from salvit360_nb.metrics import cc

HEADER = "viewer,start_s,duration_s,x,y"


@pytest.fixture
def folder(tmp_path):
    """A film of a bright spot that crosses the upper part of the screen, and is followed."""
    down, across = np.indices((72, 128))
    places = [(0.3 + 0.025 * k, 0.4) for k in range(16)]
    spots = [np.exp(-((across - 128 * x) ** 2 + (down - 72 * y) ** 2) / 57) for x, y in places]
    write_video(tmp_path / "a.mp4", [np.dstack([255 * s] * 3).astype("u1") for s in spots], rate=8)
    rows = [f"1,{k / 8},0.1,{x},{y}" for k, (x, y) in enumerate(places)]
    (tmp_path / "a.csv").write_text("\n".join([HEADER, *rows]))
    return tmp_path


def test_gaze_stays_with_its_pixels_at_every_moment(folder):
    films = read_films(folder)
    for frames in [wall(films * 3)[4:], *(film_collage(films, seed, 4) for seed in range(4))]:
        for frame in frames:
            lit = convert(frame.picture[0], MAP_SIZE) * (frame.owner >= 0)
            assert cc(lit, frame.looks) > 0.95


def test_a_screen_is_scored_alone_and_with_its_centre_bias(folder):
    frames = wall(read_films(folder) * 2)
    frame = frames[-1]
    perfect = frame.looks / frame.bias.clamp(min=1e-6) * (1 + 9 * frame.owner.clamp(min=0))
    scores = [s.tolist() for _, s in screen_scores(torch.stack([perfect, -perfect]), frame)]
    assert scores == [pytest.approx([1, -1], abs=1e-4)] * 2
    assert screen_scores(perfect, frames[0]) == []  # viewers begin at the centre


def test_a_recorded_collage_has_each_truth_on_its_frame(folder):
    collage = film_collage(read_films(folder), 0, 6)
    recording = record(collage, folder / "b.mp4", every=2)
    assert [recording.has_truth(k / 8) for k in range(6)] == [False, True] * 3
    assert cc(recording.truth(3 / 8).saliency, collage[3].appeal) > 0.999


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([HEADER, "1,0.5,0.2,64,30"], "from 0 to 1"),
        ([HEADER, "1,500,200,0.5,0.5"], "in seconds"),
        ([HEADER], "too few fixations"),
        ([HEADER, "1,0.5,0.2,left,0.5"], "line 2: x is 'left'"),
        (["t,x,y", "1,0.5,0.5"], "expected a header"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(folder, rows, message):
    (folder / "a.csv").write_text("\n".join(rows))
    with pytest.raises(ValueError, match=message):
        read_films(folder)
