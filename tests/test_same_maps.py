"""However footage is stored, the default model gives the maps and times of a clean copy."""

from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image

from footage import filtered, tag_mp4, tagged, write_hdr, write_video
from salvit360_nb import Predictor, predict
from salvit360_nb.data.synthetic import Scene
from salvit360_nb.geometry.sphere import sphere_mean
from salvit360_nb.metrics import cc


@pytest.fixture(scope="module")
def frames():
    """Eight frames, so far apart that the map of a wrong one does not pass."""
    return list(Scene(size=(256, 512)).frames(range(0, 16, 2)).permute(0, 2, 3, 1).numpy())


@pytest.fixture(scope="module")
def maps_of():
    model = Predictor()

    def run(path, times=(0, 0.4), **settings):
        result = predict(
            path, model=model, fps=2.5, prior=False, overlay=False, progress=False, **settings
        )
        assert list(result.times) == pytest.approx(times)
        return torch.tensor(result.maps).float()

    return run


@pytest.fixture(scope="module")
def original(frames, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("clean") / "clean.mp4", frames)


@pytest.fixture(scope="module")
def clean(maps_of, original):
    return maps_of(original)


def test_the_next_frame_would_not_pass(maps_of, clean, frames, tmp_path):
    late = write_video(tmp_path / "late.mp4", frames[1:])
    assert cc(maps_of(late), clean).max() < 0.9


def scaled(size):
    return lambda picture: filtered(picture, "scale", f"{size}:flags=lanczos")


def two_eyes(axis):
    return lambda picture: np.concatenate([picture, np.roll(picture, 2, 1)], axis)


TEN_BITS = {"pix_fmt": "yuv420p10le"}
VIDEOS = {  # how to write it, and what to do to each picture first
    "hevc.mp4": {"codec": "libx265"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "av1.mp4": {"codec": "libsvtav1"},
    "fragmented.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "a.mov": {},
    "a.mkv": {},
    "a.ts": {},
    "program-stream.mpg": {"codec": "mpeg2video"},
    "variable-rate.mp4": {"times": [0, 0.02, 0.05, 0.1, 0.33, 0.45, 0.6, 0.65]},
    "late.mp4": {"times": [7 + k / 10 for k in range(8)]},
    "late.ts": {"times": [3600 + k / 10 for k in range(8)]},
    "no-duration.mkv": {"muxer": {"live": "1"}},
    "10-bit.mkv": {"codec": "libx265", **TEN_BITS},
    "full-range.mp4": {"setup": tagged(color_range=2)},
    "odd.webm": {"codec": "libvpx-vp9", "change": scaled("511:255")},
    "wide-pixels.mp4": {
        "setup": tagged(sample_aspect_ratio=Fraction(9, 8)),
        "change": scaled("512:288"),
    },
    "turned.mp4": {"setup": lambda s: s.set_display_rotation(-90), "change": np.rot90},
    "upside-down.mov": {
        "setup": lambda s: s.set_display_rotation(180),
        "change": lambda picture: picture[::-1, ::-1],
    },
    "top-bottom.mp4": {"change": two_eyes(0)},
    "side-by-side.mp4": {"change": two_eyes(1)},
    "a b: é 100%d %s.mp4": {},
}


@pytest.mark.parametrize("name", VIDEOS)
def test_a_video(maps_of, clean, frames, tmp_path, name):
    how = dict(VIDEOS[name])
    path = write_video(tmp_path / name, list(map(how.pop("change", np.array), frames)), **how)
    assert cc(maps_of(path), clean).min() >= 0.95


@pytest.mark.parametrize("axis", [0, 1])
def test_tagged_stereo(maps_of, clean, frames, tmp_path, axis):
    path = write_video(tmp_path / "a.mp4", list(map(two_eyes(axis), frames)))
    assert cc(maps_of(tag_mp4(path, stereo=axis + 1)), clean).min() >= 0.95


@pytest.mark.parametrize("name", ["sound.mp4", "sound.ts", "cover.mp4", "cover.mkv"])
def test_another_stream_comes_first(maps_of, clean, original, tmp_path, name):
    with av.open(original) as source, av.open(tmp_path / name, "w") as file:
        if name.startswith("sound"):
            first, frame = file.add_stream("aac", 8000), av.AudioFrame("fltp", "stereo", 16000)
            frame.sample_rate, frame.pts = 8000, 0
            for plane in frame.planes:
                plane.update(bytes(plane.buffer_size))
        else:  # MP4 marks it as a cover; in Matroska it is a large video of one frame
            first = file.add_stream("mjpeg", width=600, height=600, pix_fmt="yuvj420p")
            frame = av.VideoFrame.from_ndarray(np.full((600, 600, 3), 99, "u1"))
            if name.endswith("mp4"):
                first.disposition = av.stream.Disposition.attached_pic
        video = file.add_stream_from_template(source.streams.video[0])
        file.mux(first.encode(frame) + first.encode(None))
        for packet in source.demux():
            if packet.size:
                packet.stream = video
                file.mux(packet)
    assert cc(maps_of(tmp_path / name), clean).min() >= 0.95


def save_still(path, picture):
    image, exif = Image.fromarray(picture), Image.Exif()
    if path.stem == "16-bit":
        codec = av.CodecContext.create("png", "w")
        codec.height, codec.width, codec.pix_fmt = *picture.shape[:2], "rgb48be"
        frame = av.VideoFrame.from_ndarray(picture.astype("u2") * 257, "rgb48le")
        return path.write_bytes(b"".join(map(bytes, codec.encode(frame) + codec.encode(None))))
    if path.stem == "alpha":
        image.putalpha(Image.linear_gradient("L").resize(image.size))
    if path.stem == "exif":
        image, exif[0x0112] = image.rotate(90, expand=True), 6
    if path.stem == "cmyk":
        image = image.convert("CMYK")
    return image.save(path, quality=95, exif=exif, progressive=path.stem == "progressive")


@pytest.mark.parametrize(
    "name",
    ["a.jpg", "progressive.jpg", "cmyk.jpg", "exif.jpg", "exif.png", "alpha.png", "16-bit.png"],
)
def test_a_still(maps_of, clean, frames, tmp_path, name):
    save_still(tmp_path / name, frames[0])
    assert cc(maps_of(tmp_path / name, [0]), clean[0]) >= 0.95


@pytest.mark.parametrize("curve", ["SMPTE2084", "ARIB_STD_B67"])
def test_hdr(maps_of, clean, frames, tmp_path, curve):
    path = write_hdr(tmp_path / "hdr.mp4", frames, curve)
    assert cc(maps_of(path), clean).min() >= 0.95


def test_grey(maps_of, clean, frames, tmp_path):
    path = write_video(tmp_path / "grey.mkv", frames, codec="ffv1", pix_fmt="gray")
    assert cc(maps_of(path), clean).min() >= 0.95


def test_one_frame_of_8k(maps_of, clean, frames, tmp_path):
    large = frames[0].repeat(15, 0).repeat(15, 1)
    path = write_video(tmp_path / "8k.mp4", [large], setup=tagged(options={"preset": "ultrafast"}))
    assert cc(maps_of(path, [0]), clean[0]) >= 0.95


@pytest.mark.parametrize("shape", [(64, 128, 3), (72, 128, 3)])
def test_all_black_gives_a_density_without_a_strong_peak(maps_of, clean, tmp_path, shape):
    maps = maps_of(write_video(tmp_path / "black.mp4", [np.zeros(shape, "u1")] * 8))
    assert (sphere_mean(maps) - 1).abs().max() < 0.01
    assert maps.max() < clean.max() / 2
