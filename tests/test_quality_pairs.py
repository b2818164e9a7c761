"""Pairs that differ in timing or in colour coding, cubic sampling, and a cache that fails."""

import errno
import itertools
import math
import os
import re

import av
import numpy as np
import pytest
from PIL import Image

from footage import real, tagged, v360, write_hdr, write_video
from salvit360_nb.apps.opinions import agreement
from salvit360_nb.apps.quality.psnr import score_planes, sphere_points
from salvit360_nb.apps.quality.report import quality
from salvit360_nb.data.video.matching import find_offset
from salvit360_nb.geometry.projections import get_projection

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NAMES = {1: "ITU709", 5: "ITU601", 9: "BT2020"}


def score(*pair, **options):
    options = {"reference_projection": "erp", "stereo": "mono", "metrics": "psnr"} | options
    return quality(*pair, progress=False, **options).mean


def write(path, pictures, form="yuv420p", matrix=5, full=False, tags=True, crf=None):
    """Encode RGB arrays with this matrix and range; losslessly, unless there is a `crf`."""
    with av.open(f"file:{path}", "w") as file:
        codec, options = ("libx264", {"crf": str(crf), "g": "7"}) if crf else ("ffv1", {})
        stream = file.add_stream(codec, 10, options)
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt = pictures[0].shape[:2], form
        if tags and form != "bgr0":
            context.colorspace, context.color_range = matrix, 1 + full
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            frame = frame.reformat(
                format=form, dst_colorspace=NAMES[matrix], dst_color_range=1 + full
            )
            frame.pts = index
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return path


@pytest.fixture(scope="module")
def small(pictures):
    return [np.asarray(Image.fromarray(p).resize((256, 128))) for p in pictures]


@pytest.fixture(scope="module")
def reference(small, tmp_path_factory):
    return write(tmp_path_factory.mktemp("reference") / "reference.mkv", small)


def test_the_real_pair_that_is_one_frame_late():
    with pytest.raises(ValueError, match=r"late.mp4: is out of step .* 1 frame late from the st"):
        score(real("awkward/reference.mp4"), real("awkward/one-frame-late.mp4"))


ORDERS = {
    "1 frame late from the start": [0, *range(19)],
    "1 frame early from the start": [*range(1, 20), 19],
    "5 frames late from the start": [0] * 5 + [*range(15)],
    "1 frame late from about frame 1[01]": [*range(10), *range(9, 19)],
    "2 frames early from about frame [89]": [*range(8), *range(10, 20), 19, 19],
    "1 frame early from about frame [45]": [*range(4), *range(5, 14), *range(13, 20)],
}


@pytest.mark.parametrize("crf", [None, 26])
@pytest.mark.parametrize("message", ORDERS)
def test_an_offset_is_named_and_the_advised_cuts_match(tmp_path, small, reference, message, crf):
    order = ORDERS[message]
    copy = write(tmp_path / "copy.mkv", [small[k] for k in order], crf=crf)
    with pytest.raises(ValueError, match=f"copy.mkv: is out of step .*: {message}") as error:
        score(reference, copy)
    cuts = re.findall(r"start_frame=(\d+):end_frame=(\d+)", str(error.value))
    ours, theirs = (slice(*map(int, cut)) for cut in cuts)
    assert order[ours] == list(range(20))[theirs]
    assert len(order[ours]) >= 8


@pytest.mark.parametrize(("name", "height"), [("erp", 96), ("rcmp", 160)])
def test_an_offset_is_found_in_another_size_or_projection(tmp_path, small, reference, name, height):
    redrawn = [v360(p, name, height) for p in small]
    late = write(tmp_path / "late.mkv", redrawn[:2] + redrawn[:-2], crf=18)
    with pytest.raises(ValueError, match="2 frames late"):
        score(reference, late, metrics="s_psnr")
    copy = write(tmp_path / "copy.mkv", redrawn, crf=18)
    assert score(reference, copy, metrics="s_psnr")["s_psnr"] > 24


def test_an_offset_is_found_far_into_a_video(tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (330, 16, 32), "u1").repeat(3, 0)
    frames = frames.reshape(330, 48, 32)[:, :24]  # as many bytes as 32×16 in 4:2:0
    frames[:300].tofile(tmp_path / "a.yuv")
    frames[np.r_[:200, 230:330]].tofile(tmp_path / "b.yuv")
    raw = {"raw_size": "32x16", "raw_fps": 10, "raw_format": "yuv420p"}
    with pytest.raises(ValueError, match=r"30 frames early from about frame 20[01] \(20"):
        score(tmp_path / "a.yuv", tmp_path / "b.yuv", **raw)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (range(20), range(20)),
        ([3] * 20, [3] * 20),
        ([k // 3 for k in range(20)],) * 2,
        ([k % 4 for k in range(20)],) * 2,
        (range(20), [k // 2 * 2 for k in range(20)]),
        (range(20), [7 if 7 < k < 13 else k for k in range(20)]),
    ],
    ids=["moving", "still", "repeated", "looping", "half the rate", "frozen for a while"],
)
def test_a_copy_that_keeps_step_is_scored_however_poor(tmp_path, small, ours, theirs):
    a = write(tmp_path / "a.mkv", [small[k] for k in ours], crf=20)
    good, poor = (
        score(a, write(tmp_path / f"{crf}.mkv", [small[k] for k in theirs], crf=crf))["psnr"]
        for crf in (25, 51)
    )
    assert good > poor > 15


def test_a_copy_that_only_lags_in_detail_is_in_step():
    """As an encoder that skips blocks: each pixel waits until it is wrong enough."""
    rng = np.random.default_rng(0)
    frames = 128 + rng.normal(0, 0.3, 500) * np.arange(60)[:, None] + rng.normal(0, 0.2, (60, 500))
    lazy = itertools.accumulate(frames, lambda old, new: np.where(abs(new - old) > 4, new, old))
    lazy = np.array(list(lazy))
    assert np.square(lazy[3:] - frames[:-3]).mean() < np.square(lazy - frames).mean()
    assert find_offset(frames, lazy, 0, 60) is None


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {"matrix": 1}),
        ({"matrix": 9}, {"form": "yuv420p10le"}),
        ({}, {"full": True}),
        ({"full": True, "matrix": 1}, {}),
        ({"full": True}, {"full": True, "form": "yuv420p10le"}),
        ({"tags": False}, {"full": True}),
        ({}, {"form": "bgr0"}),
    ],
)
def test_another_coding_costs_only_rounding(tmp_path, small, ours, theirs):
    ours, theirs = ({"form": "yuv444p"} | how for how in (ours, theirs))
    a, b = (
        write(tmp_path / "a.mkv", small[:2], **ours),
        write(tmp_path / "b.mkv", small[:2], **theirs),
    )
    assert score(a, b)["psnr"] > 50
    if ours["form"] == theirs["form"]:
        assert score(a, b, chroma=True)["psnr_v"] > 50


@pytest.mark.parametrize("tags", [True, False])
@pytest.mark.parametrize("coding", [{}, {"matrix": 1}, {"matrix": 1, "full": True}])
def test_an_rgb_master_scores_as_what_the_encoder_was_fed(tmp_path, small, coding, tags):
    frames = [small[0] * 0] * 10 + small[:2]  # the first second has no colour to go by
    master = write(tmp_path / "master.mkv", frames, "bgr0")
    fed = write(tmp_path / "fed.mkv", frames, tags=tags, **coding)
    copy = write(tmp_path / "copy.mkv", frames, tags=tags, crf=30, **coding)
    assert score(master, copy) == score(fed, copy)


def test_an_untagged_file_is_converted_only_if_the_pictures_show_why(tmp_path, small):
    bare = write(tmp_path / "bare.mkv", small[:2], matrix=1, tags=False)
    told = write(tmp_path / "told.mkv", small[:2], matrix=1)
    same = write(tmp_path / "same.mkv", small[:2], matrix=1, crf=45)
    assert score(bare, same) == score(told, same)
    other = write(tmp_path / "other.mkv", small[:2], matrix=5, crf=20)
    with pytest.warns(UserWarning, match="bare.mkv: lacks a colour tag; read as BT.709, limited"):
        assert score(bare, other) == score(told, other)


def test_a_jpeg_against_its_webp_and_png(tmp_path, pictures):
    Image.fromarray(pictures[0]).save(jpeg := tmp_path / "a.jpg", quality=90)
    with Image.open(jpeg) as image:
        image.save(tmp_path / "b.png")
        image.save(tmp_path / "b.webp", quality=80)
        with Image.open(tmp_path / "b.webp") as webp:
            error = np.asarray(image.convert("L"), float) - np.asarray(webp.convert("L"))
    assert score(jpeg, tmp_path / "b.png")["psnr"] > 50
    by_pillow = 10 * math.log10(255**2 / np.square(error).mean())
    assert score(jpeg, tmp_path / "b.webp")["psnr"] == pytest.approx(by_pillow, abs=1.5)


def test_hdr_against_sdr_is_refused_but_a_lost_tag_is_not(tmp_path, small):
    hdr = write_hdr(tmp_path / "hdr.mp4", small[:2], "SMPTE2084")
    sdr = tagged(colorspace=1, color_trc=1, color_primaries=1)
    for other in (
        write_hdr(tmp_path / "hlg.mp4", small[:2], "ARIB_STD_B67"),
        write_video(tmp_path / "sdr.mp4", small[:2], setup=sdr),
        write_video(tmp_path / "untagged.mp4", small[:2]),
    ):
        with pytest.raises(ValueError, match=r"in transfer curve \(.* against PQ.*different light"):
            score(hdr, other)
    with av.open(hdr) as file:
        raw = b"".join(bytes(plane) for frame in file.decode(video=0) for plane in frame.planes)
    (tmp_path / "hdr.yuv").write_bytes(raw)
    options = {"raw_size": "256x128", "raw_fps": 10, "raw_format": "yuv420p10le"}
    with pytest.warns(UserWarning, match=r"PQ \(HDR\) against no tag"):
        assert score(tmp_path / "hdr.yuv", hdr, **options)["psnr"] == 100


def test_other_primaries_are_never_scored_silently(tmp_path, small):
    a, close, wide = (
        write_video(tmp_path / f"{code}.mp4", small[:2], setup=tagged(color_primaries=code))
        for code in (1, 6, 9)
    )
    with pytest.warns(UserWarning, match=r"primaries \(SMPTE170M against BT709\)"):
        assert score(a, close)["psnr"] == 100
    with pytest.raises(ValueError, match=r"primaries \(BT2020 against BT709\)"):
        score(a, wide)


def keys_kernel(distance):
    """Cubic convolution with a = -1/2 (Keys, 1981), which is the Catmull-Rom spline."""
    d = abs(distance)
    return np.where(d < 1, 1.5 * d**3 - 2.5 * d**2 + 1, -0.5 * d**3 + 2.5 * d**2 - 4 * d + 2)


def as_360tools_reads(plane, peak):
    (height, width), (cx, cy, cz) = plane.shape, sphere_points().double().numpy().T
    x = (width * (0.5 + np.arctan2(cx, cz) / (2 * np.pi)) - 0.5).clip(0, width - 1)
    y = (height * np.arccos(cy.clip(-1, 1)) / np.pi - 0.5).clip(0, height - 1)
    border = (x <= 1) | (x >= width - 2) | (y <= 1) | (y >= height - 2)

    def taps(place, side):
        for pixel in (np.floor(place) + step for step in (-1, 0, 1, 2)):
            tent = (1 - abs(place - pixel)).clip(0)
            weight = np.where(border, tent, keys_kernel(place - pixel))
            yield pixel.clip(0, side - 1).astype(int), weight

    columns = list(taps(x, width))
    return sum(
        v * sum(u * plane[row, column] for column, u in columns).clip(0, peak)
        for row, v in taps(y, height)
    ).clip(0, peak)


@pytest.mark.parametrize("bits", [8, 10])
def test_cubic_sampling_equals_360tools_procedure(bits):
    peak = 2**bits - 1
    a, b = np.random.default_rng(0).choice([0, 90, peak], (2, 1, 12, 24)).astype("u2")
    error = as_360tools_reads(a[0], peak) - as_360tools_reads(b[0], peak)
    (scores,) = score_planes(a, b, bits, metrics=["s_psnr"], sampling="cubic")
    assert scores["s_psnr"] == pytest.approx(10 * math.log10(peak**2 / np.mean(error**2)), abs=2e-3)


def test_cubic_sampling_keeps_to_a_cubes_faces():
    faces = np.arange(0, 240, 40, "u1").reshape(1, 2, 3)
    a, b = (faces.repeat(side, 1).repeat(side, 2) for side in (8, 20))
    cubes = (get_projection("cubemap", (16, 24)),) * 2
    assert score_planes(a, b, 8, cubes, sampling="cubic") == [{"s_psnr": 100}]


def test_a_pair_that_cannot_be_cached_still_counts(tmp_path, monkeypatch):
    for k in range(6):
        np.full(32 * 24, 100 + k, "u1").tofile(tmp_path / f"{k}.yuv")
    rows = ["reference,impaired,dmos", *(f"0.yuv,{k}.yuv,{k}" for k in range(1, 6))]
    (study := tmp_path / "list.csv").write_text("\n".join(rows))
    options = {"raw_size": "32x16", "raw_fps": 1, "raw_format": "yuv420p", "projection": "erp"}
    options |= {"metrics": "psnr", "cache": tmp_path / "kept", "progress": False}

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.warns(UserWarning, match="scored, but not cached: .*no space"):
            report = agreement(study, **options)
    assert (len(report.pairs), report.failed) == (5, {})
    assert agreement(study, **options) == report
    next((tmp_path / "kept").glob("*/scores.json")).write_text("{")
    with pytest.warns(UserWarning, match="not cached: .*damaged"):
        assert agreement(study, **options) == report


def test_a_copy_that_trails_a_fade_is_in_step():
    slide = np.where(np.arange(500) % 7, 100.0, -100)
    frames = 128 + slide * np.linspace(1, 0.5, 60)[:, None]
    trailing = frames[np.arange(60).clip(2) - 2]
    assert find_offset(frames.round(), trailing.round(), 0, 60) is None
