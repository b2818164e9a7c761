"""Every kind of still that people save gives its own pixels."""

import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageCms

from salvit360_nb.data.video.decoding import probe
from salvit360_nb.data.video.opening import open_video
from salvit360_nb.data.video.pairs import samples

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
WAYS = {
    "profile.png": {"icc_profile": PROFILE},
    "profile.jpg": {"icc_profile": PROFILE, "quality": 98},
    "rgb.jpg": {"keep_rgb": True, "quality": 98},
    "with-preview.mpo": {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]},
    "jpeg.tiff": {"compression": "jpeg", "quality": 98},
    "big.tiff": {"big_tiff": True},
    "a.avif": {"quality": 95, "speed": 10},
    "a.webp": {"quality": 98},
}


def pixels(path):
    file = probe(path)
    assert file.still
    return next(file.frames(1)).picture(file.size).permute(1, 2, 0).numpy().astype(float)


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("name", WAYS)
def test_a_still_is_read_upright(tmp_path, pictures, name, turned):
    image, exif = Image.fromarray(pictures[0]), Image.Exif()
    if turned:
        image, exif[0x0112] = image.rotate(90, expand=True), 6
    image.save(tmp_path / name, exif=exif, **WAYS[name])
    assert abs(pixels(tmp_path / name) - pictures[0]).mean() < 4


@pytest.mark.parametrize("mode", ["P", "LA", "I;16"])
def test_palettes_and_greys(tmp_path, pictures, mode):
    grey = pictures[0][..., 1]
    deep = Image.fromarray(grey.astype("u2") * 257)
    (deep if mode == "I;16" else Image.fromarray(grey).convert(mode)).save(tmp_path / "a.png")
    assert abs(pixels(tmp_path / "a.png") - grey[..., None]).mean() < 1


def test_a_png_of_16_bits_keeps_them(tmp_path, pictures):
    codec = av.CodecContext.create("png", "w")
    codec.height, codec.width, codec.pix_fmt = 256, 512, "rgb48be"
    frame = av.VideoFrame.from_ndarray(pictures[0].astype("u2") * 257, "rgb48le")
    (tmp_path / "a.png").write_bytes(b"".join(map(bytes, codec.encode(frame) + codec.encode(None))))
    video = open_video(tmp_path / "a.png")
    assert samples(next(video.frames(1)), video).bits == 16


def test_a_jpeg_whose_blank_sky_is_stored_as_zeros_is_not_damaged(tmp_path):
    Image.new("RGB", (2048, 1024), "grey").save(tmp_path / "a.jpg", optimize=True)
    assert bytes(512) in (tmp_path / "a.jpg").read_bytes()
    assert abs(pixels(tmp_path / "a.jpg") - 128).max() < 2


def test_floating_point_samples_are_refused(tmp_path):
    Image.fromarray(np.ones((8, 16), "f4")).save(tmp_path / "a.tiff")
    with pytest.raises(ValueError, match="32-bit samples"):
        probe(tmp_path / "a.tiff")


def test_a_colour_profile_does_not_kill_the_process(tmp_path, pictures):
    Image.fromarray(pictures[0]).save(still := tmp_path / "a.png", icc_profile=PROFILE)
    with av.open(movie := tmp_path / "a.mov", "w") as file:
        stream = file.add_stream("png", 1, width=512, height=256, pix_fmt="rgb24")
        packet = av.Packet(still.read_bytes())
        packet.stream, packet.pts, packet.dts, packet.time_base = stream, 0, 0, Fraction(1)
        packet.duration = 1
        file.mux(packet)
    code = "import gc, sys; from salvit360_nb.data.video.opening import open_video\n"
    code += "for path in sys.argv[1:]: print(open_video(path).size); gc.collect()"
    printed = subprocess.check_output([sys.executable, "-c", code, still, movie], text=True)
    assert printed.splitlines() == ["(256, 512)"] * 2
