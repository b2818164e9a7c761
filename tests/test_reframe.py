"""Reframing: the plan, the pixels against FFmpeg's v360, timing and sound, and the files."""

import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image

from footage import filtered, tag_mp4, v360, write_video
from salvit360_nb import Predictor, predict
from salvit360_nb.apps.reframing import rendering, run
from salvit360_nb.apps.reframing.keyframes import Keyframes, read_keyframes
from salvit360_nb.apps.reframing.planning import GRID, Camera, plan_path
from salvit360_nb.apps.reframing.rendering import render_path
from salvit360_nb.apps.reframing.run import reframe
from salvit360_nb.data.gaze import gaze_to_map
from salvit360_nb.data.synthetic import Scene, Subject
from salvit360_nb.data.video.decoding import probe
from salvit360_nb.data.video.opening import open_video
from salvit360_nb.geometry.layout import Layout
from salvit360_nb.geometry.resampling import Resampler
from salvit360_nb.geometry.sphere import erp_directions, pixel_centres, sphere_mean
from salvit360_nb.geometry.tangent import ViewSet
from salvit360_nb.inference.results import RESULT, Moment, write_moments

QUICK = {"size": 36, "progress": False}
HEADER = "time_s,lon_deg,lat_deg,fov_deg\n"


def spots(lons, lats=0.0):
    """Maps [N, H, W] with one spot each."""
    places = torch.tensor(np.stack(np.broadcast_arrays(lons, lats), -1)).float().deg2rad()
    return np.stack([gaze_to_map(place[None], GRID, 8) for place in places])


def planned(maps, seconds, **camera):
    """The pose at each map's time."""
    times = np.arange(len(maps)) * seconds / len(maps)
    return plan_path(maps, times, seconds, Camera(**camera)).curve(seconds)(times)


def turn(a, b):
    return (a - b + 180) % 360 - 180


def decoded(path):
    """Times and RGB arrays of every frame."""
    with av.open(f"file:{path}") as file:
        frames = list(file.decode(video=0))
    pixels = np.stack([frame.to_ndarray(format="rgb24") for frame in frames])
    return [frame.pts * frame.time_base for frame in frames], pixels.astype(float)


def flat(picture, lon, lat, fov=90, size=(72, 128)):
    """What FFmpeg sees in an ERP array."""
    tall, wide = 2 * np.degrees(np.arctan(np.tan(np.radians(fov / 2)) * np.array(size) / max(size)))
    view = f"yaw={lon}:pitch={lat}:h_fov={wide}:v_fov={tall}:w={size[1]}:h={size[0]}"
    return filtered(picture, "v360", f"e:flat:{view}")


def filmed(source, pose, size=(72, 128), **layout):
    out, keys = source.with_name("flat.mp4"), Keyframes(np.zeros(1), np.array([pose], float))
    render_path(open_video(source, **layout), keys, out, size)
    return decoded(out)[1][0]


@pytest.fixture(scope="module")
def saved(clip, tmp_path_factory):
    """A result for `clip`. Tests must not change it."""
    out = tmp_path_factory.mktemp("saved")
    return predict(clip, out, model="equator", size=GRID, overlay=False, progress=False).folder


@pytest.fixture
def ahead(tmp_path):
    """Keyframes for a camera that looks to the front."""
    (tmp_path / "ahead.csv").write_text(HEADER + "0,0,0,90\n")
    return tmp_path / "ahead.csv"


# Planning


@pytest.mark.parametrize(("start", "speed"), [(-90, 36), (90, 36), (-120, -15)])
def test_a_subject_that_circles_is_kept_in_view_and_beats_any_fixed_camera(start, speed):
    scene, camera = Scene(subjects=[Subject(lon_deg=start, speed_deg=speed)]), Camera()
    seconds, xyz = 180 / abs(speed), erp_directions(GRID)
    times = np.arange(40) * seconds / 40
    simulated = torch.stack([gaze_to_map(scene.simulated_gaze(t, 4), GRID, 7) for t in times])
    maps = (simulated + 1) / 2  # half of the attention is anywhere
    path = planned(maps.numpy(), seconds)

    def sees(xyz, lon, lat, *_):
        return camera.locate(xyz, lon, lat).abs().amax(-1) <= 1

    framed = [sees(scene.subject_directions(t), *p) for t, p in zip(times, path, strict=True)]
    held = sphere_mean(maps * torch.stack([sees(xyz, *pose) for pose in path])).mean()
    views = [sees(xyz, lon, lat) for lon in range(0, 360, 5) for lat in (0, 10, 20)]
    assert torch.cat(framed).float().mean() >= 0.9
    assert held >= 1.3 * sphere_mean(maps.mean(0) * torch.stack(views)).max()


@pytest.mark.parametrize("seed", range(12))
def test_the_saved_path_obeys_its_limits(seed, tmp_path):
    rng = np.random.default_rng(seed)
    speed, acceleration = [(45, 90), (3, 2), (20, 500), (200, 10), (900, 5000), (60, 30)][seed % 6]
    seconds = rng.uniform(20, 60) if seed < 9 else rng.uniform(1.5, 4)
    pace = rng.normal(0, [min(speed, 100) / 2, 4], (8, 2)).repeat(10, 0)
    jumps = rng.uniform(-90, 90, (4, 2)).repeat(20, 0)
    dash = np.linspace(0, seconds, 80)[:, None] * [70, 15]  # a short clip has no time for more
    lon, lat = (pace.cumsum(0) + jumps if seed < 9 else dash).T
    camera = Camera(max_speed_deg=speed, max_acceleration_deg=acceleration)
    keys = plan_path(spots(lon, lat.clip(-88, 88)), np.arange(80) * seconds / 80, seconds, camera)
    keys.save(tmp_path / "keys.csv")
    path = read_keyframes(tmp_path / "keys.csv").curve(seconds)(np.arange(0, seconds, 0.01))
    assert np.ptp(path[:, :2], axis=0).max() > 1
    assert np.linalg.norm(np.diff(path[:, :2], 1, 0), axis=1).max() / 0.01 <= speed
    assert np.linalg.norm(np.diff(path[:, :2], 2, 0), axis=1).max() / 0.01**2 <= acceleration


def test_a_sluggish_camera_does_not_coast_past_its_subject():
    lat = np.linspace(0, 140, 30).clip(max=70)
    assert planned(spots(0.0, lat), 15, max_acceleration_deg=1)[:, 1].max() <= 70


def test_the_seam_is_crossed_the_short_way():
    lon = planned(spots(np.repeat([140.0, -140], 20)), 20)[:, 0]
    assert abs(turn(lon[[0, -1]], np.array([140, -140]))).max() < 5
    assert abs(np.diff(lon)).sum() < 85


def test_several_turns_survive_the_csv_file(tmp_path):
    times = np.arange(80) / 2
    plan_path(spots(20 * times), times, 40).save(tmp_path / "keys.csv")
    lon = read_keyframes(tmp_path / "keys.csv").curve(40)(times)[:, 0]
    assert abs(lon - 20 * times).max() < 20


@pytest.mark.parametrize("apart", [70, 120, 180])
@pytest.mark.parametrize("each", [0.5, 2, 4])
def test_the_camera_does_not_swing_between_two_subjects(apart, each):
    side = np.arange(80) / 2 // each % 2
    lon = planned(spots(30 + apart * side), 40, aspect=9 / 16)[:, 0]
    assert abs(np.diff(lon)).sum() <= apart + 5  # one change of mind at most
    assert np.median(np.minimum(abs(turn(lon, 30)), abs(turn(lon, 30 + apart)))) < 5


def test_a_faint_model_is_followed_like_a_confident_one():
    maps = spots(np.arange(40) * 5.0, 20)
    assert np.allclose(planned(0.95 + 0.05 * maps, 20), planned(maps, 20), atol=5)


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize(("count", "seconds"), [(1, 0.04), (2, 30), (50, 5)])
def test_with_nothing_to_see_the_camera_faces_the_front(level, count, seconds):
    assert (planned(np.full((count, 6, 12), level, np.float16), seconds) == [0, 0, 90]).all()


def test_broken_maps_are_refused():
    with pytest.raises(ValueError, match="not all finite"):
        planned(np.full((4, *GRID), np.nan), 2)


# Keyframes

CLEAN = HEADER + "0,170,-5.5,90\n1.5,-170,10,60\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffTake 2\r\n\r\n" + CLEAN.upper().replace(",", ";").replace(".", ",") + ";;;\r\n",
        'note,FOV,Latitude,Longitude,Time\n"close, at last",60,10,−170,1.5\n,90,-5.5,170,0\n',
    ],
)
def test_keyframes_as_spreadsheets_save_them(text, tmp_path):
    (tmp_path / "keys.csv").write_text(text, "utf-8")
    poses = read_keyframes(tmp_path / "keys.csv", 2).curve(2)([0, 0.75, 1.5, 2])
    assert np.allclose(poses[[0, 2, 3]], [[170, -5.5, 90], [190, 10, 60], [190, 10, 60]])
    assert 170 < poses[1, 0] < 190


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "holds no keyframes"),
        ("yaw,pitch\n0,0\n", "expected a header"),
        (HEADER + "0,0,,90\n", "line 2: lat_deg is ''"),
        (HEADER + "0,nan,0,90\n", "line 2: lon_deg is '?nan"),
        (HEADER + "0,0,91,90\n", "line 2: lat_deg is 91"),
        (HEADER + "0,0,0,180\n", "line 2: fov_deg is 180"),
        (HEADER + "-1,0,0,90\n", "line 2: time_s is -1"),
        (CLEAN + "48,0,0,90\n", "line 4: time_s is 48"),
        (CLEAN + "1.5,0,0,90\n", "line 4: a second keyframe"),
        (CLEAN + "1,5,0,0,90\n", "line 4: has 5 fields"),
        ("time,lon,lat,fov,fov_deg\n0,0,0,90,60\n", "named twice"),
    ],
)
def test_bad_keyframes_are_named(text, message, tmp_path):
    (tmp_path / "keys.csv").write_text(text)
    with pytest.raises(ValueError, match=f"keys.csv.*{message}"):
        read_keyframes(tmp_path / "keys.csv", 2)


# Pixels


@pytest.fixture(scope="module")
def world():
    """A smooth ERP picture with detail in every direction, so that a small turn shows."""
    waves = torch.tensor([[9.0, 2, -4], [-3, 10, 2], [4, -3, 9]])
    return (128 + 70 * (erp_directions((256, 512)) @ waves).sin()).byte().numpy()


@pytest.mark.parametrize("projection", ["erp", "cubemap", "rcmp", "eac", "tsp"])
def test_every_projection_gives_ffmpegs_view(projection, world, tmp_path):
    stored = world if projection == "erp" else v360(world, projection, 384)
    source = write_video(tmp_path / "in.mp4", [stored])
    for lon, lat, fov in [(40, 30, 90), (180, -10, 60), (-100, 85, 120)]:
        ours = filmed(source, (lon, lat, fov), (144, 256), projection=projection, stereo="mono")
        error = abs(ours - flat(world, lon, lat, fov, (144, 256))).mean()
        assert error < 4
        assert error < abs(ours - flat(world, lon, lat - 2, fov, (144, 256))).mean()


@pytest.mark.parametrize(
    "kind", ["tb", "sbs", "rotated", "odd", "10-bit", "full range", "709", "rgb"]
)
def test_awkward_footage_gives_the_same_view(kind, world, tmp_path):
    def tagged(**tags):
        return lambda stream: [setattr(stream.codec_context, *tag) for tag in tags.items()]

    picture, options = {
        "tb": (np.concatenate([world, 255 - world]), {}),
        "sbs": (np.concatenate([world, 255 - world], 1), {}),
        "rotated": (np.rot90(world, -1), {"setup": lambda s: s.set_display_rotation(90)}),
        "odd": (filtered(world, "scale", "401:255"), {"pix_fmt": "yuv444p"}),
        "10-bit": (world, {"pix_fmt": "yuv420p10le"}),
        "full range": (world, {"setup": tagged(color_range=2)}),
        "709": (world, {"setup": tagged(colorspace=1)}),
        "rgb": (world, {"codec": "png", "pix_fmt": "rgb24"}),
    }[kind]
    source = write_video(tmp_path / "in.mov", [picture], **options)
    stereo = kind if kind in ("tb", "sbs") else "mono"
    ours = filmed(source, (50, 20, 90), (128, 72), projection="erp", stereo=stereo)
    assert abs(ours - flat(world, 50, 20, size=(128, 72))).mean() < 4


def test_fine_detail_is_kept_in_a_large_view_and_does_not_alias_in_a_small_one(tmp_path):
    stripes = np.broadcast_to(np.uint8([[60], [60], [190], [190]] * 256), (512, 1024, 3))
    source = write_video(tmp_path / "in.mp4", [stripes])
    layout = {"projection": "erp", "stereo": "mono"}
    assert filmed(source, (0, 0, 30), (128, 128), **layout).std() > 45
    assert filmed(source, (0, 0, 90), (32, 32), **layout).std() < 12


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16])
@pytest.mark.parametrize("aim", [(0, 0, 90), (45, 0, 90), (90, 0, 90), (30, 40, 60), (0, 80, 120)])
def test_a_view_of_tsp_averages_noise_as_the_resampler_does(aim, dtype):
    layout, size = Layout("tsp"), (64, 64)
    have = layout.working_size((4000, 8000), 2 * np.tan(np.radians(aim[2] / 2)) / 64 / 1.25)
    noise = torch.randint(256, have, generator=torch.Generator().manual_seed(0))
    ours = rendering._View(layout, have, aim, size)(noise.to(dtype), torch.empty(0)).float()
    xyz = ViewSet(((aim[1], 1),), aim[2], shift=aim[0] / 360).directions(64)[0]
    steps = torch.stack([slope.norm(dim=-1) for slope in torch.gradient(xyz, dim=(0, 1))]).amax(0)
    theirs = Resampler(layout.whole, have, xyz, steps)(noise.float())
    assert ours.std().item() == pytest.approx(theirs.std().item(), rel=0.2)


def test_a_large_tsp_source_does_not_alias_in_a_small_view_and_stays_in_place(world, tmp_path):
    stored = filtered(v360(world, "tsp", 384), "scale", "1280:640").astype(int)
    stripes = np.tile([-45, -45, 45, 45], 160)[:, None, None]
    source = write_video(tmp_path / "in.mp4", [(stored + stripes).astype("u1")])
    for aim in [(0, 0, 90), (40, 10, 90), (-80, 0, 90)]:
        ours = filmed(source, aim, (32, 48), projection="tsp", stereo="mono")
        luma = (ours - flat(world, *aim, (32, 48))) @ [0.299, 0.587, 0.114]
        assert abs(luma).mean() < 5


@pytest.mark.parametrize("projection", ["erp", "cubemap"])
def test_interpolated_places_are_within_a_pixel_of_the_true_ones(projection):
    layout, size = Layout(projection), (540, 960)
    uv = rendering._places(layout, (3840, 7680), (150, 40, 90), size)
    landed = Camera().locate(layout.to_xyz(uv.permute(1, 2, 0)), 150, 40)
    error = (landed + 1) / 2 - pixel_centres(size)
    assert (error * torch.tensor(size[::-1])).abs().max() < 0.75


def test_each_frame_is_filmed_from_its_own_pose(world, tmp_path):
    times = [0, 0.1, 0.5, 0.6, 1.0]
    source = write_video(tmp_path / "in.mp4", [world] * 5, times=times)
    (tmp_path / "keys.csv").write_text(HEADER + "0.1,150,0,90\n0.5,-160,20,50\n1,-100,-30,110\n")
    options = {"keyframes": tmp_path / "keys.csv", "size": 72, "progress": False}
    frames = decoded(reframe(source, tmp_path / "out.mp4", projection="erp", **options).video)[1]
    poses = {0: (150, 0, 90), 1: (150, 0, 90), 2: (-160, 20, 50), 4: (-100, -30, 110)}
    for index, pose in poses.items():
        assert abs(frames[index] - flat(world, *pose)).mean() < 4


# Time and sound


@pytest.mark.parametrize(
    "timing", [{"rate": Fraction(24000, 1001)}, {"times": [3, 3.04, 3.5, 3.52, 3.9]}]
)
def test_frames_keep_their_times(timing, pictures, ahead, tmp_path):
    source = write_video(tmp_path / "in.mp4", pictures[:5], **timing)
    out = reframe(source, tmp_path / "out.mp4", keyframes=ahead, **QUICK).video
    theirs = decoded(source)[0]
    assert decoded(out)[0] == [time - theirs[0] for time in theirs]
    assert probe(out).duration == probe(source).duration


def clapperboard(path, codec, picture_from, sound_from, layout="stereo", rate=48_000, gap=False):
    """Two seconds, with a flash and a beep on the first channel 1.2 s after the first frame."""
    with av.open(path, "w") as file:
        sound = file.add_stream(codec, rate, layout=layout)
        picture = file.add_stream("libx264", 10, width=64, height=32)
        packets = []
        for index in range(20):
            frame = av.VideoFrame.from_ndarray(np.full((32, 64, 3), 255 * (index == 12), "uint8"))
            frame.pts = 10 * picture_from + index
            packets += picture.encode(frame)
        for first in range(round(sound_from * rate), (picture_from + 2) * rate, rate // 10):
            clock = (first + np.arange(rate // 10)) / rate - picture_from
            wave = np.zeros((sound.codec_context.layout.nb_channels, len(clock)), "float32")
            wave[0] = 0.8 * np.sin(4000 * clock) * (abs(clock - 1.25) < 0.05)
            wave[3:] = 0.8 * np.sin(4000 * clock) * (abs(clock - 0.65) < 0.05)
            frame = av.AudioFrame.from_ndarray(wave, "fltp", layout)
            frame.sample_rate, frame.pts = rate, first
            if not (gap and 0.45 < clock[0] < 0.85):
                packets += sound.encode(frame)
        packets += [*picture.encode(None), *sound.encode(None)]
        file.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def assert_in_sync(source, ahead):
    layout = {"projection": "erp", "stereo": "mono"}
    out = reframe(source, source.with_name("out.mp4"), keyframes=ahead, **layout, **QUICK).video
    times, frames = decoded(out)
    with av.open(out) as file:
        heard = list(file.decode(audio=0))
    loud = np.concatenate([abs(frame.to_ndarray()).max(0) > 0.2 for frame in heard])
    assert times[frames.mean((1, 2, 3)).argmax()] == Fraction(6, 5)
    assert heard[0].time + loud.argmax() / heard[0].sample_rate == pytest.approx(1.2, abs=0.005)
    assert heard[-1].time > 1.9


@pytest.mark.parametrize(
    ("name", "codec", "picture_from", "sound_from", "more"),
    [
        ("in.mp4", "aac", 0, 0, {}),
        ("in.mp4", "aac", 0, 0.5, {"rate": 44_100}),
        ("in.ts", "aac", 7, 6.5, {}),
        ("in.ts", "ac3", 7, 7.5, {}),
        ("in.mkv", "aac", 1, 0.5, {}),
        ("in.mkv", "libopus", 0, 0, {}),
        ("in.mkv", "pcm_s16le", 2, 2, {"gap": True}),
        ("in.mov", "pcm_s24le", 0, 0, {"layout": "mono", "rate": 96_000}),
    ],
)
def test_sound_stays_in_sync(name, codec, picture_from, sound_from, more, ahead, tmp_path):
    assert_in_sync(clapperboard(tmp_path / name, codec, picture_from, sound_from, **more), ahead)


@pytest.mark.parametrize(("codec", "sound_from"), [("pcm_s16le", 0), ("aac", 0), ("aac", 0.5)])
def test_mixed_ambisonic_sound_stays_in_sync(codec, sound_from, ahead, tmp_path):
    source = clapperboard(tmp_path / "in.mov", codec, 0, sound_from, layout="4.0")
    assert_in_sync(source, ahead)


def test_aac_is_copied_bit_for_bit(ahead, tmp_path):
    def sound(path):
        with av.open(path) as file:
            return [(packet.pts, bytes(packet)) for packet in file.demux(audio=0)]

    source = clapperboard(tmp_path / "in.mp4", "aac", 0, 0, layout="5.1")
    layout = {"projection": "erp", "stereo": "mono"}
    made = reframe(source, tmp_path / "out.mp4", keyframes=ahead, **layout, **QUICK)
    assert sound(made.video) == sound(source)


# The whole job


def test_a_saved_result_steers_the_camera_and_its_keyframes_give_the_same_video(clip, tmp_path):
    with RESULT.write(tmp_path / "made-up", {"model": {"name": "a spot"}}) as draft:
        maps = torch.from_numpy(spots([120.0, 120], -20))
        write_moments(draft, map(Moment, [0, 1], maps, [None] * 2), GRID, 1)
    out = tmp_path / "new" / "é 100%: v1.2.mp4"
    first = reframe(clip, out, saliency=str(tmp_path / "made-up"), fov="70", **QUICK)
    assert first.keyframes.name == "é 100%: v1.2.keyframes.csv"
    assert first.keyframes.read_text() == HEADER + "0,120,-20,70\n2,120,-20,70\n"
    again = reframe(clip, tmp_path / "again.mp4", keyframes=str(first.keyframes), **QUICK)
    assert np.array_equal(decoded(first.video)[1], decoded(again.video)[1])
    assert not list(tmp_path.glob("again*.csv"))


@pytest.mark.parametrize(
    ("aspect", "shape"),
    [("16:9", (36, 64)), ("9:16", (64, 36)), ("1:1", (36, 36)), (2.39, (36, 86))],
)
def test_a_model_is_run_and_the_aspect_is_kept(aspect, shape, pictures, tmp_path):
    source = tag_mp4(write_video(tmp_path / "in.mp4", pictures[:1]))
    model = Predictor("equator") if aspect == "1:1" else "equator"
    options = {"aspect": aspect, "size": "36p", "fps": "2", "progress": False}
    made = reframe(source, tmp_path / "out.mp4", model=model, **options)
    assert decoded(made.video)[1].shape == (1, *shape, 3)
    assert "SPHERICAL" in set(probe(source).tags) - set(probe(made.video).tags)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aspect": "wide"}, "aspect.*16:9.*'wide'"),
        ({"aspect": "16:0"}, "aspect"),
        ({"size": "1920x1080"}, "shorter side"),
        ({"size": 35}, "even"),
        ({"fov": 180}, "fov.*10 to 150"),
        ({"max_speed": "nan"}, "`max_speed`"),
        ({"max_acceleration": 0}, "`max_acceleration`"),
        ({"fps": 0}, "fps"),
        ({"out": "out.mov"}, r"out.mov.*\.mp4"),
    ],
)
def test_bad_settings_are_refused_before_a_model_is_loaded(options, message, clip, tmp_path):
    options = {"out": "out.mp4", "model": "no-such-model", **options}
    with pytest.raises(ValueError, match=message):
        reframe(clip, tmp_path / options.pop("out"), **options)
    assert not list(tmp_path.iterdir())


def test_a_model_plans_as_its_saved_result_does_and_saves_nothing(
    clip, saved, tmp_path, monkeypatch
):
    monkeypatch.delattr(Predictor, "save")
    plans, plan = [], run.plan_path
    monkeypatch.setattr(run, "plan_path", lambda *given: plans.append(given) or plan(*given))
    reframe(clip, tmp_path / "a.mp4", model="equator", **QUICK)
    reframe(clip, tmp_path / "b.mp4", saliency=saved, **QUICK)
    (maps, times, *_), (saved_maps, saved_times, *_) = plans
    assert np.array_equal(maps, saved_maps) and np.array_equal(times, saved_times)


def test_a_still_is_refused(pictures, tmp_path):
    Image.fromarray(pictures[0]).save(tmp_path / "still.png")
    with pytest.raises(ValueError, match=r"still\.png.*needs a video"):
        reframe(tmp_path / "still.png", tmp_path / "out.mp4")


def test_a_result_must_fit_the_video(clip, saved, pictures, tmp_path):
    out, short = tmp_path / "out.mp4", write_video(tmp_path / "short.mp4", pictures[:10])
    with pytest.raises(ValueError, match="another length"):
        reframe(short, out, saliency=saved, **QUICK)
    with pytest.raises(ValueError, match=r"projection\W+erp\W+stereo\W+mono"):
        reframe(clip, out, saliency=saved, stereo="tb", projection="erp", **QUICK)
    part = predict(clip, model="equator", end=0.5, overlay=False, progress=False)
    with pytest.raises(ValueError, match=r"covers 0 to 0\.5 s"):
        reframe(clip, out, saliency=part, **QUICK)
    with pytest.warns(UserWarning, match="for a copy"):
        reframe(write_video(tmp_path / "copy.mp4", pictures[::2], 5), out, saliency=saved, **QUICK)


def test_options_that_keyframes_overrule_are_reported(clip, ahead, tmp_path):
    with pytest.warns(UserWarning) as caught:
        reframe(clip, tmp_path / "out.mp4", keyframes=ahead, fov=60, model="paver", **QUICK)
    said = " ".join(str(warning.message) for warning in caught)
    assert "ignoring `model`" in said
    assert "overrules `fov`" in said


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_only_our_own_unedited_files_are_replaced(clip, saved, tmp_path):
    source, out = shutil.copy(clip, tmp_path / "in.mp4"), tmp_path / "out.mp4"
    options = {"saliency": saved, "overwrite": True, **QUICK}
    table = reframe(source, out, **options).keyframes
    assert reframe(source, out, fov=60, **options).keyframes.read_text().endswith(",60\n")
    table.write_text(table.read_text() + "1,45,0,60\n")
    shutil.copy(clip, tmp_path / "theirs.mp4")
    (tmp_path / "link.mp4").symlink_to(source)

    before = contents(tmp_path)
    for name, message in [
        ("in.mp4", "is the input"),
        ("link.mp4", "is the input"),
        ("theirs.mp4", "not made by reframe"),
        ("out.mp4", "may hold your edits"),
        ("in.mp4/out.mp4", "is a file"),
    ]:
        with pytest.raises(OSError, match=message):
            reframe(source, tmp_path / name, **options)
    with pytest.raises(FileExistsError, match="`overwrite=True`"):
        reframe(source, out, keyframes=table, **QUICK)
    assert contents(tmp_path) == before

    reframe(source, out, keyframes=table, overwrite=True, **QUICK)
    with pytest.raises(FileExistsError, match="may hold your edits"):
        reframe(source, out, **options)
    assert table.read_bytes() == before[table.name]


@pytest.mark.parametrize("event", ["interrupt", "edit"])
def test_what_happens_during_rendering_loses_nothing(event, clip, saved, tmp_path, monkeypatch):
    made = reframe(clip, tmp_path / "out.mp4", saliency=saved, **QUICK)
    expected, write = contents(tmp_path), rendering.RemakeWriter.write_planes

    def meddle(writer, planes):
        write(writer, planes)
        if planes.begins == 1 and event == "interrupt":
            raise KeyboardInterrupt
        if planes.begins == 1:
            made.keyframes.write_text(CLEAN)
            expected[made.keyframes.name] = made.keyframes.read_bytes()

    monkeypatch.setattr(rendering.RemakeWriter, "write_planes", meddle)
    with pytest.raises(KeyboardInterrupt if event == "interrupt" else FileExistsError):
        reframe(clip, made.video, saliency=saved, fov=60, overwrite=True, **QUICK)
    assert contents(tmp_path) == expected


def test_a_damaged_video_leaves_no_output(clip, ahead, tmp_path):
    data = bytearray(clip.read_bytes())
    data[len(data) * 3 // 4 : len(data) * 7 // 8] = bytes(len(data) * 7 // 8 - len(data) * 3 // 4)
    (tmp_path / "in.mp4").write_bytes(data)
    layout = {"projection": "erp", "stereo": "mono"}
    with pytest.raises(ValueError, match=r"in\.mp4: damaged"):
        reframe(tmp_path / "in.mp4", tmp_path / "out.mp4", keyframes=ahead, **layout, **QUICK)
    assert set(contents(tmp_path)) == {"in.mp4", "ahead.csv"}
