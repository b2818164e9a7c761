"""Quality scores against FFmpeg and cases worked by hand. All gaze and opinions are simulated."""

import inspect
import json
import math
import shutil
from dataclasses import asdict, fields
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from scipy import stats
from scipy.optimize import curve_fit
from scipy.spatial import KDTree

from footage import real, v360, write_video
from salvit360_nb import Predictor, predict
from salvit360_nb.apps.opinions import agree, agreement, read_pairs
from salvit360_nb.apps.quality import report as reporting
from salvit360_nb.apps.quality.psnr import (
    Weighting,
    mean_squares,
    pixel_areas,
    score_planes,
    sphere_points,
    viewport_masks,
)
from salvit360_nb.apps.quality.report import PairScorer, Scoring, quality
from salvit360_nb.data.video.opening import open_video
from salvit360_nb.data.video.pairs import PairOptions, samples
from salvit360_nb.geometry.projections import ERP, PROJECTIONS, get_projection
from salvit360_nb.geometry.resampling import convert
from salvit360_nb.geometry.sphere import MAP_SIZE, pixel_centres, sphere_mean, to_density
from salvit360_nb.models.interface import SaliencyModel

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
METRICS = ("psnr", "ws_psnr", "s_psnr")
RAW = {"raw_size": "240x120", "raw_fps": "10", "raw_format": "yuv420p", "projection": "erp"}


def db(mse, peak=255):
    return 10 * math.log10(peak**2 / mse)


def score(*pair, **options):
    return quality(*pair, progress=False, **options)


def noisy(pictures, strength, seed=0):
    rng = np.random.default_rng(seed)
    return [(p + rng.normal(0, strength, p.shape)).clip(0, 255).astype("u1") for p in pictures]


def decoded(path):
    with av.open(f"file:{path}") as file:
        return list(file.decode(video=0))


def ffmpeg_psnr(reference, impaired):
    """Y, U and V of each frame, by FFmpeg's filter."""
    graph, both = av.filter.Graph(), [decoded(impaired), decoded(reference)]
    psnr, sink = graph.add("psnr"), graph.add("buffersink")
    inputs = []
    for index, (first, *_) in enumerate(both):
        size = {"width": first.width, "height": first.height}
        inputs.append(graph.add_buffer(**size, format=first.format, time_base=Fraction(1)))
        inputs[-1].link_to(psnr, 0, index)
    psnr.link_to(sink)
    graph.configure()
    for source, frames in zip(inputs, both, strict=True):
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = index, Fraction(1)
            source.push(frame)
        source.push(None)
    found = [sink.pull().metadata for _ in both[0]]
    return [[float(row[f"lavfi.psnr.psnr.{plane}"]) for plane in "yuv"] for row in found]


def write_raw(path, lumas, dtype="u1"):
    """Planar 4:2:0 frames with these lumas and constant chroma."""
    frames = [np.append(luma, np.full(luma.size // 2, 128)) for luma in lumas]
    np.concatenate(frames).astype(dtype).tofile(path)
    return path


@pytest.fixture(scope="module")
def few(pictures):
    return pictures[:4]


@pytest.fixture(scope="module")
def pair(few, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    return write_video(folder / "clean.mp4", few), write_video(folder / "bad.mkv", noisy(few, 12))


@pytest.mark.parametrize(
    ("forms", "codec", "shape"),
    [
        (("yuv420p", "yuv420p"), "libx264", (256, 512)),
        (("yuv420p10le", "yuv420p10le"), "libx264", (256, 500)),
        (("yuv420p", "yuv420p10le"), "libx264", (256, 512)),
        (("yuv422p12le", "yuv422p12le"), "ffv1", (101, 203)),
    ],
)
def test_psnr_equals_ffmpegs_frame_by_frame(tmp_path, few, forms, codec, shape):
    clean = [p[: shape[0], : shape[1]] for p in few]
    damaged = [noisy([p], 2 + 9 * k)[0] for k, p in enumerate(clean)]
    a = write_video(tmp_path / "a.mkv", clean, codec=codec, pix_fmt=forms[0])
    b = write_video(tmp_path / "b.mkv", damaged, codec=codec, pix_fmt=forms[1])
    report, theirs = score(a, b, projection="erp", metrics="psnr", chroma=True), ffmpeg_psnr(a, b)
    ours = [[row[key] for key in ("psnr", "psnr_u", "psnr_v")] for row in report.frames]
    np.testing.assert_allclose(ours, theirs, atol=0.01, rtol=0)
    assert report.mean["psnr"] == pytest.approx(np.mean(theirs, 0)[0], abs=0.01)
    assert report.mean["ws_psnr"] is None


@pytest.mark.parametrize(("form", "dtype", "peak"), [("", "u1", 255), ("10le", "<u2", 1023)])
def test_erp_cases_worked_by_hand(tmp_path, form, dtype, peak):
    grey, damaged = np.full((3, 120, 240), 100), np.full((3, 120, 240), 100)
    damaged[0] -= 3  # everywhere
    damaged[1, :40] += 10  # above 30°: a third of the rows, a quarter of the sphere
    damaged[2, :, :120] += 4  # the left half
    a, b = write_raw(tmp_path / "a.yuv", grey, dtype), write_raw(tmp_path / "b.yuv", damaged, dtype)
    report = score(a, b, **RAW | {"raw_format": f"yuv420p{form}"}, chroma=True)
    errors = [(9, 9, 9), (100 / 3, 25, 25), (8, 8, 8)]
    for row, mses in zip(report.frames, errors, strict=True):
        for metric, mse, slack in zip(METRICS, mses, (1e-4, 1e-4, 0.05), strict=True):
            assert row[metric] == pytest.approx(db(mse, peak), abs=slack)
            assert row[f"{metric}_u"] == 100
    assert [row["time_s"] for row in report.frames] == [0, 0.1, 0.2]


@pytest.mark.parametrize("name", PROJECTIONS[1:])
def test_other_projections_worked_by_hand(name):
    """Damage within 60° of one direction covers a quarter of the sphere, in any layout."""
    size = (240, 480) if name == "tsp" else (240, 360)
    projection, grey = get_projection(name, size), np.full((1, *size), 100, "u1")
    inside = projection.to_xyz(pixel_centres(size)) @ torch.tensor([0.6, 0, -0.8]) > 0.5
    damaged = grey + 10 * inside.numpy().astype("u1")
    (scores,) = score_planes(grey, damaged, 8, (projection, projection))
    assert [scores["ws_psnr"], scores["s_psnr"]] == pytest.approx([db(25)] * 2, abs=0.06)
    (across,) = score_planes(np.full((1, 50, 100), 100, "u1"), damaged, 8, (ERP, projection))
    assert across == {"s_psnr": scores["s_psnr"]}


def test_a_large_cube_has_the_published_weights():
    areas = pixel_areas(get_projection("rcmp", (1280, 1920)), (1280, 1920))[640:, 640:1280]
    known = (1 + (pixel_centres((640, 640)) * 2 - 1).square().sum(-1)) ** -1.5
    torch.testing.assert_close(areas / areas.mean(), known / known.mean(), rtol=0.005, atol=0)


def test_the_points_are_distinct_and_even():
    points = sphere_points(4).numpy()
    gaps = KDTree(points).query(points, 2)[0][:, 1]
    assert len(points) == 2562
    assert gaps.max() < 1.25 * gaps.min()


@pytest.mark.parametrize("name", ["erp", "rcmp"])
def test_weighted_scores_worked_by_hand(name):
    """The left half weighs 3 and errs by 2; the right half weighs 1 and errs by 6."""
    size, attention = (240, 360), torch.ones(MAP_SIZE)
    attention[:, :120] = 3
    projection, grey = get_projection(name, size), np.full((1, *size), 100, "u1")
    left = projection.to_xyz(pixel_centres(size))[..., 0] < 0
    damaged = grey + np.where(left, 2, 6).astype("u1")
    (scores,) = score_planes(grey, damaged, 8, (projection,) * 2, [Weighting(attention)])
    assert list(scores.values()) == pytest.approx([db((3 * 4 + 36) / 4)] * 3, abs=0.03)


def test_interpolation_keeps_four_ninths_of_white_noise():
    grey = np.full((1, 120, 240), 100, "u1")
    damaged = (grey + np.random.default_rng(0).choice([-6, 6], grey.shape)).astype("u1")
    for sampling, mse in [("nearest", 36), ("bilinear", 16)]:
        (scores,) = score_planes(grey, damaged, 8, sampling=sampling)
        assert scores["s_psnr"] == pytest.approx(db(mse), abs=0.1)


@pytest.mark.parametrize("name", ["rcmp", "eac", "tsp"])
def test_s_psnr_finds_and_crosses_ffmpegs_projections(tmp_path, few, pair, name):
    copy = write_video(tmp_path / "copy.mp4", [v360(p, name, 240) for p in few])
    with pytest.warns(UserWarning, match="in projection .* only S-PSNR"):
        found = json.loads(score(pair[0], copy).to_json())
    assert found["impaired"]["projection"] == name
    assert (found["mean"]["psnr"], found["mean"]["ws_psnr"]) == (None, None)
    assert found["mean"]["s_psnr"] > 27
    with pytest.warns(UserWarning, match="looks unlike"):
        wrong = score(pair[0], copy, impaired_projection="cubemap", metrics="s_psnr")
    assert wrong.mean["s_psnr"] < 20


def test_a_copy_that_opens_on_black_is_still_recognised(tmp_path, few):
    clean = [few[0] * 0, few[0]]
    a = write_video(tmp_path / "a.mp4", clean, rate=1)
    b = write_video(tmp_path / "b.mp4", [v360(p, "rcmp", 240) for p in clean], rate=1)
    assert score(a, b, metrics="s_psnr").impaired["projection"] == "rcmp"


def test_a_copy_that_is_no_sphere_or_has_two_eyes_is_refused(tmp_path, few, pair):
    flat = write_video(tmp_path / "flat.mp4", [p[60:200, 100:340] for p in few])
    with pytest.raises(ValueError, match=r"flat.mp4: has no 360° tag.*`impaired_projection="):
        score(pair[0], flat)
    both = write_video(tmp_path / "both.mp4", [np.concatenate([p, p]) for p in few])
    with pytest.raises(ValueError, match=r"both.mp4: read as tb, and .* as mono"):
        score(pair[0], both)


def test_another_size_leaves_only_s_psnr(tmp_path, few, pair):
    big = write_video(tmp_path / "big.mp4", [p.repeat(2, 0).repeat(2, 1) for p in few])
    with pytest.warns(UserWarning, match=r"in size \(1024x512 erp against 512x256 erp\)"):
        report = score(pair[0], big)
    assert report.mean["psnr"] is None
    assert report.mean["s_psnr"] > 36
    with pytest.raises(ValueError, match=r"big.mp4: differs .* in size .* `metrics='s_psnr'`"):
        score(pair[0], big, metrics="psnr,s-psnr")


@pytest.mark.parametrize(
    ("count", "how", "message"),
    [
        (3, {}, "in length: 3 frames in 0.3 s"),
        (2, {"rate": 5}, r"in frame rate: .*\(5 fps\) against .*\(10 fps\)"),
        (4, {"rate": 12}, "in frame rate or timing"),
        (4, {"times": [0, 0.1, 0.16, 0.3]}, "timing, from 0.200 s"),
    ],
)
def test_a_mismatch_is_named(tmp_path, few, pair, count, how, message):
    with pytest.raises(ValueError, match=f"copy.mp4: .*{message}"):
        score(pair[0], write_video(tmp_path / "copy.mp4", few[:count], **how))


def test_uneven_times_and_a_late_start_pair_up(tmp_path, few):
    times = [0, 0.04, 0.3, 0.35]
    a = write_video(tmp_path / "a.mp4", few, times=times, codec="libx264")
    b = write_video(tmp_path / "b.mkv", few, times=[t + 5 for t in times], codec="libx264")
    report = score(a, b, metrics="psnr")
    assert [row["time_s"] for row in report.frames] == pytest.approx(times)
    assert report.mean["psnr"] > 45


@pytest.mark.parametrize(("stereo", "axis"), [("tb", 0), ("sbs", 1)])
def test_each_eye_is_a_sphere_and_both_count(tmp_path, stereo, axis):
    eye = np.full((120, 240), 100)
    capped = eye + 10 * (np.arange(120) < 40)[:, None]
    a = write_raw(tmp_path / "a.yuv", [np.concatenate([eye, eye], axis)])
    b = write_raw(tmp_path / "b.yuv", [np.concatenate([eye, capped], axis)])
    size = "240x240" if stereo == "tb" else "480x120"
    mean = score(a, b, **RAW | {"raw_size": size}, stereo=stereo).mean
    assert [mean[k] for k in METRICS] == pytest.approx([db(100 / 6), db(12.5), db(12.5)], abs=0.05)


def test_a_rotation_flag_is_obeyed(tmp_path, few):
    def flag(stream):
        stream.set_display_rotation(-90)

    upright = write_video(tmp_path / "a.mp4", few)
    turned = write_video(tmp_path / "b.mp4", [np.rot90(p) for p in few], setup=flag)
    assert score(upright, turned, metrics="psnr").mean["psnr"] > 35


def test_stills_in_rgb_and_in_jpeg(tmp_path, few):
    image = av.VideoFrame.from_ndarray(np.ascontiguousarray(few[0]), "rgb24").to_image()
    image.save(tmp_path / "a.png")
    image.save(tmp_path / "b.jpg", quality=100)
    image.convert("L").save(tmp_path / "c.png")
    for name in ("b.jpg", "c.png"):
        mean = score(tmp_path / "a.png", tmp_path / name, chroma=True).mean
        assert mean["psnr"] > 50
        assert mean["psnr_u"] is None if name == "c.png" else mean["psnr_u"] > 40


@pytest.mark.parametrize("form", ["yuv420p", "nv12"])
def test_raw_yuv_scores_as_the_file_it_came_from(tmp_path, pair, form):
    raw = tmp_path / "clean.YUV"
    raw.write_bytes(b"".join(f.to_ndarray(format=form).tobytes() for f in decoded(pair[0])))
    options = {"weights": "saliency", "model": "equator", "chroma": True}
    ours = score(raw, pair[1], raw_size="512x256", raw_fps="20/2", raw_format=form, **options)
    assert ours.frames == score(*pair, **options).frames


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"raw_size": None}, "needs its size, rate and pixel format"),
        ({"raw_fps": "0"}, "needs its size"),
        ({"raw_format": "yuv421"}, "needs its size"),
        ({"raw_size": "250x120"}, "holds 1.9200 frames"),
        ({"raw_size": "120x240"}, "width first"),
        ({"raw_format": "yuv420p10le"}, "samples too large"),
    ],
)
def test_raw_yuv_that_is_described_wrongly(tmp_path, change, message):
    path = write_raw(tmp_path / "a.yuv", np.full((2, 120, 240), 100))
    with pytest.raises(ValueError, match=f"a.yuv: .*{message}"):
        score(path, path, **RAW | change)


class Brightness(SaliencyModel):
    """A stand-in for a model: it looks at whatever is bright."""

    step, block = math.pi / 60, 4

    def encode(self, frames, projection=ERP):
        return convert(frames.float().mean(1), (60, 120), projection)

    def decode(self, features, size=MAP_SIZE, prior=True):
        return to_density(convert((features > 150) + 0.01, size))


@pytest.fixture(scope="module")
def moving(tmp_path_factory):
    """A subject at longitude -90°, and from 0.2 s at +90°; with equal damage on it, and off it."""
    folder, places = tmp_path_factory.mktemp("moving"), [50, 50, 170, 170]
    clean, on, off = np.full((3, 4, 120, 240), 60)
    for k, left in enumerate(places):
        for video in (clean, on, off):
            video[k, 50:70, left : left + 20] = 200
        on[k, 50:70, left : left + 20] += 10
        off[k, 50:70, 220 - left : 240 - left] += 10
    rows = [f"{k / 10},{(left + 10) * 1.5 - 180},0" for k, left in enumerate(places)]
    (folder / "gaze.csv").write_text("\n".join(["time_s,lon_deg,lat_deg", *rows]))
    videos = {"clean": clean, "on": on, "off": off}
    return [write_raw(folder / f"{k}.yuv", v) for k, v in videos.items()], folder / "gaze.csv"


def test_the_same_damage_costs_more_on_the_subject(moving):
    (clean, on, off), gaze = moving
    kinds = "none,random,reversed,saliency,gaze,head"
    scorer = PairScorer(
        False, weights=kinds, model=Brightness(), fps="10", gaze=gaze, head=gaze, **RAW
    )
    reports = [scorer(scorer.opening.open(clean, copy)) for copy in (on, off)]
    for kind, hit, missed in zip(kinds.split(","), *reports, strict=True):
        low, high = {"none": (-0.3, 0.3), "random": (-1, 1), "reversed": (-99, -5)}.get(
            kind, (10, 99)
        )
        for a, b in zip(hit.frames, missed.frames, strict=True):
            assert all(low < b[metric] - a[metric] < high for metric in METRICS), kind
    view = 4 * math.asin(math.sin(math.radians(55)) ** 2)  # solid angles
    patch = math.radians(30) * 2 * math.sin(math.radians(15))
    assert reports[0][-1].mean["ws_psnr"] == pytest.approx(db(100 * patch / view), abs=0.05)


def test_a_saved_result_weighs_as_its_model_does(tmp_path, pair):
    model = Predictor(Brightness())
    saved = predict(pair[0], tmp_path, model=model, overlay=False, progress=False).folder
    ours, plain = score(*pair, result=str(saved)), score(*pair)
    assert ours.frames == score(*pair, model=model).frames != plain.frames
    assert (ours.weights["kind"], plain.weights["kind"]) == ("saliency", "none")
    assert f"{ours.mean['ws_psnr']:.3f}" in str(ours)
    part = predict(pair[0], model=model, end=0.2, overlay=False, progress=False)
    with pytest.raises(ValueError, match=r"covers 0 to 0.2 s, and .* lasts 0.4 s"):
        score(*pair, result=part.folder)
    with pytest.raises(ValueError, match=r"projection\W+erp\W+stereo\W+mono"):
        score(*pair, projection="tsp", result=saved)
    with pytest.warns(UserWarning, match="predicted from another file"):
        score(pair[1], pair[1], projection="erp", result=saved, metrics="psnr")


def test_a_frame_takes_the_nearest_map_and_only_the_next_is_read_ahead():
    read = []
    maps = (read.append(k) or (k / 2, np.eye(4, dtype="f2")[k].reshape(1, 4)) for k in range(4))
    at = reporting._from_maps(maps, reverse=False)
    assert [int(at(k / 8).attention.argmax()) for k in range(5)] == [0, 0, 0, 1, 1]
    assert read == [0, 1, 2]
    assert at(9).attention.argmax() == 3


def test_streamed_and_kept_maps_give_the_same_scores_and_no_result_is_saved(moving, monkeypatch):
    monkeypatch.delattr(Predictor, "save")
    (clean, on, off), options = moving[0], {"model": Brightness(), "fps": 10, **RAW}
    scorer = PairScorer(False, **options)
    for pair in [(clean, on), (off, on), (clean, off)]:
        assert scorer(scorer.opening.open(*pair)) == [score(*pair, **options)]


@pytest.mark.parametrize("function", [quality, agreement])
def test_every_option_is_in_the_signature_with_its_default(function):
    defaults = {k: p.default for k, p in inspect.signature(function).parameters.items()}
    expected = asdict(PairOptions()) | {field.name: field.default for field in fields(Scoring)}
    assert expected.items() <= defaults.items()


def test_mean_squares_in_strips_equal_the_formula():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 1024, (2, 1, 100, 200), np.uint16)
    w = rng.random((100, 200), np.float32)
    spelled_out = (w * (a.astype(float) - b) ** 2).sum() / w.sum()
    assert mean_squares(a, b, [w / w.mean()]) == pytest.approx([spelled_out], rel=1e-5)


def test_a_square_viewport_of_90_degrees_is_a_cube_face_even_across_the_seam():
    seen = viewport_masks(torch.tensor([[3.0, 0.8]]), MAP_SIZE, fov_deg=90)
    assert abs(sphere_mean(seen) - 1 / 6) < 0.002


def test_frames_that_nobody_saw_are_reported(tmp_path, moving):
    (clean, on, _), gaze = moving[0], tmp_path / "gaze.csv"
    gaze.write_text("time_s,duration_s,lon_deg,lat_deg\n0,0.15,-90,0")
    with pytest.warns(UserWarning, match="2 of 4 frames"):
        report = score(clean, on, gaze=gaze, **RAW)
    assert [row["psnr"] is None for row in report.frames] == [False, False, True, True]
    assert report.mean["psnr"] == pytest.approx(db(100), abs=0.05)
    gaze.write_text("time_s,duration_s,lon_deg,lat_deg\n0.9,0.1,-90,0")
    with (
        pytest.warns(UserWarning, match="left out 1 of 1 positions"),
        pytest.raises(ValueError, match=r"gaze.csv: nobody is looking at any frame"),
    ):
        score(clean, on, gaze=gaze, **RAW)


def test_head_traces_as_vqa_odv_is_described(tmp_path, moving):
    (clean, on, off), gaze = moving
    (trace := tmp_path / "viewer1" / "on.txt").parent.mkdir()
    rows = [(0, 90), (100, 90), (100, -90), (100, -90), (300, 0)]  # left is positive; then the sum
    trace.write_text("".join(f"{gap} 0 {yaw} 3 0.5 0.5 1\n" for gap, yaw in rows))
    with pytest.warns(UserWarning, match="axes are assumed") as said:
        ours = score(clean, on, head=tmp_path, **RAW)
    assert not [warning for warning in said if "left out" in str(warning.message)]
    assert ours.frames == score(clean, on, head=gaze, **RAW).frames
    with pytest.raises(FileNotFoundError, match=r"off\.txt"):
        score(clean, off, head=tmp_path, **RAW)
    trace.write_text("0 0 270 0 0.5 0.5 1")
    with pytest.raises(ValueError, match=r"on.txt: .*out of range"):
        score(clean, on, head=tmp_path, **RAW)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "salient"}, "unknown weights"),
        ({"weights": "none,random"}, "one kind"),
        ({"weights": "gaze"}, "pass `gaze`"),
        ({"weights": "none", "model": "equator"}, "`model` would not be used"),
        ({"metrics": "ssim"}, "unknown metrics"),
        ({"sampling": "lanczos"}, "unknown sampling"),
        ({"viewport_deg": "180"}, "`viewport_deg`"),
        ({"impaired_projection": "fisheye"}, "unknown projection"),
    ],
)
def test_a_wrong_option_is_named(pair, options, message):
    with pytest.raises(ValueError, match=message):
        score(*pair, **options)


def test_a_real_stereo_file_against_ffmpeg(tmp_path):
    with av.open(real("clips/congo.mp4")) as file:
        frames = zip(range(2), file.decode(video=0), strict=False)
        pictures = [f.to_ndarray(width=512, height=512, format="rgb24") for _, f in frames]
    a = write_video(tmp_path / "a.mp4", pictures)
    b = write_video(tmp_path / "b.mp4", noisy(pictures, 30))
    report = score(a, b)
    assert (report.impaired["projection"], report.impaired["stereo"]) == ("erp", "tb")
    theirs = [y for y, _, _ in ffmpeg_psnr(a, b)]
    assert [row["psnr"] for row in report.frames] == pytest.approx(theirs, abs=0.01)
    video = open_video(a)
    assert samples(next(video.frames(1)), video).planes[0].shape == (2, 256, 512)


@pytest.mark.parametrize("seed", range(4))
def test_the_figures_equal_scipys(seed):
    def curve(x, low, high, centre, width):
        return low + (high - low) / (1 + np.exp((centre - x) / width))

    rng = np.random.default_rng(seed)
    truth = (*((1, 5), (80, 20))[seed % 2], rng.uniform(30, 42), rng.uniform(1, 5))
    x = rng.uniform(22, 50, 60).round()  # with ties
    y = curve(x, *truth) + rng.normal(0, abs(truth[1] - truth[0]) / 8, 60)
    fitted = curve(x, *curve_fit(curve, x, y, truth)[0])
    expected = {
        "pairs": 60,
        "pcc": stats.pearsonr(fitted, y)[0],
        "srcc": stats.spearmanr(fitted, y)[0],
        "rmse": np.sqrt(np.mean((fitted - y) ** 2)),
        "mae": np.mean(abs(fitted - y)),
    }
    assert agree(x, y) == pytest.approx(expected, rel=1e-3)


def test_a_line_is_fitted_and_a_constant_is_not():
    x = np.arange(30.0, 40)
    assert agree(x, 90 - 2 * x)["rmse"] < 0.01
    assert agree(x * 0, x)["pcc"] is agree(x, x * 0)["pcc"] is agree(x[:4], x[:4])["pcc"] is None


LIST = "reference,impaired,dmos\n" + "".join(f"a.yuv,é {k}.yuv,{k}.5\n" for k in range(1, 7))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + LIST.replace("\n", "\r\n"),
        "Study 2, final\n\n" + LIST.replace("\n", "\n,,\n"),
        LIST.replace(",", ";").replace(".5", ",5"),
        LIST.replace(",", "\t").replace("reference", " Reference").replace("dmos", "MOS"),
    ],
)
def test_a_list_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "list.csv").write_text(text, "utf-8")
    found = [(e.reference, e.impaired, e.opinion) for e in read_pairs(tmp_path / "list.csv")]
    assert found == [(tmp_path / "a.yuv", tmp_path / f"é {k}.yuv", k + 0.5) for k in range(1, 7)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LIST.replace("2.5", "2,5"), "line 3: has 4 fields"),
        (LIST.replace("2.5", ""), "line 3: score is ''"),
        (LIST.replace("2.5", "nan"), "line 3: score is 'nan'"),
        (LIST.replace("é 2.yuv", ""), "line 3: names no"),
        (LIST.replace("dmos", "dmos,mos"), "score is named twice"),
        (LIST.replace("dmos", "rating"), "header with reference, impaired and score"),
        (LIST + '"' + "x" * 200_000, "a quote is left open"),
        (LIST[: LIST.index("a.yuv,é 5")], "lists 4 pairs"),
    ],
    ids=range(8),
)
def test_a_list_that_would_be_misread_is_refused(tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=message):
        read_pairs(tmp_path / "list.csv")


@pytest.fixture
def listed(tmp_path):
    """Six copies, each off by k everywhere, whose opinions are a logistic curve of their dB."""
    grey, rows = np.full((1, 120, 240), 100), ["reference,impaired,mos,impaired_projection"]
    write_raw(tmp_path / "a.yuv", grey)
    for k in range(1, 7):
        write_raw(tmp_path / f"{k}.yuv", grey + k)
        opinion = 1 + 4 / (1 + math.exp((38 - db(k * k)) / 2))
        rows.append(f"a.yuv,{k}.yuv,{opinion},{'TSP' if k == 3 else ''}")
    (tmp_path / "list.csv").write_text("\n".join(rows))
    return tmp_path / "list.csv"


def test_a_list_gives_the_table_and_predicts_each_reference_once(listed):
    model, calls = Predictor(Brightness()), []
    encode = model.model.encode
    model.model.encode = lambda *frames: calls.append(1) or encode(*frames)
    with pytest.warns(UserWarning, match="only S-PSNR"):
        report = agreement(listed, weights="none,saliency", model=model, progress=False, **RAW)
    table = json.loads(report.to_json())["table"]
    assert list(table) == ["none", "saliency"]
    for rows in table.values():
        assert [rows[metric].pop("pairs") for metric in METRICS] == [5, 5, 6]
        for row in rows.values():
            assert row == pytest.approx({"pcc": 1, "srcc": 1, "rmse": 0, "mae": 0}, abs=1e-3)
    assert len(calls) == 1
    assert "saliency  S-PSNR          6    1.000    1.000" in str(report)


def test_a_bad_pair_spares_the_rest_and_a_cache_keeps_them(listed, monkeypatch):
    folder, done, call = listed.parent, [], PairScorer.__call__
    options = {**RAW, "metrics": "s_psnr", "cache": folder / "kept", "progress": False}
    monkeypatch.setattr(PairScorer, "__call__", lambda *pair: done.append(1) or call(*pair))
    (folder / "2.yuv").rename(folder / "aside")
    with pytest.warns(UserWarning, match=r"line 3: .*2\.yuv"):
        first = agreement(listed, **options)
    assert (list(first.failed), len(first.pairs), len(done)) == ([f"{listed}, line 3"], 5, 5)

    (folder / "aside").rename(folder / "2.yuv")
    shutil.copy(folder / "1.yuv", folder / "6.yuv")
    second = agreement(listed, **options)
    assert (second.failed, len(done)) == ({}, 7)
    scores = [pair["mean"]["none"]["s_psnr"] for pair in second.pairs]
    assert scores == pytest.approx([db(k * k) for k in (1, 2, 3, 4, 5, 1)], abs=1e-3)
    agreement(listed, weights="random", **options)
    assert len(done) == 13
