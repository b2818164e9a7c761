"""Decoding: the right frames at the right times, in the right colours, or a clear error."""

from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from footage import write_hdr, write_video
from salvit360_nb.data.video import containers
from salvit360_nb.data.video.decoding import probe


def numbered(count):
    """Frames whose brightness is four times their number."""
    return [np.full((32, 64, 3), 4 * k, np.uint8) for k in range(count)]


def sampled(path, *arguments):
    frames = list(probe(path).frames(*arguments))
    numbers = [round(frame.picture((8, 16)).float().mean().item() / 4) for frame in frames]
    return [frame.time for frame in frames], numbers


def difference(path, picture):
    read = next(probe(path).frames(1)).picture(picture.shape[:2]).permute(1, 2, 0)
    return (read.float() - torch.tensor(picture)).abs().mean()


CONTAINERS = {
    "plain.mp4": {},
    "fragmented.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "indexed-then-fragmented.mp4": {"muxer": {"movflags": "frag_keyframe"}},
    "a.mov": {},
    "a.mkv": {},
    "a.ts": {},
    "a.mpg": {"codec": "mpeg2video"},
    "a.avi": {"codec": "mpeg4"},
    "h264.avi": {},
    "hevc.mp4": {"codec": "libx265"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "no-duration.mkv": {"muxer": {"live": "1"}},
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_each_map_comes_from_the_frame_then_showing(tmp_path, name):
    path = write_video(tmp_path / name, numbered(60), rate=30, **CONTAINERS[name])
    assert sampled(path, 8) == ([k / 8 for k in range(16)], [k * 30 // 8 for k in range(16)])
    assert sampled(path, 15)[1] == list(range(0, 60, 2))  # also where 2/30 s is stored as 0.067
    assert sampled(path, 8, 1.2, 1.75) == ([1.25, 1.375, 1.5, 1.625], [37, 41, 45, 48])
    assert sampled(path, 8, 1.8) == ([1.875], [56])


@pytest.mark.parametrize("fps", [30, 31, 1000])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_there_are_never_more_maps_than_frames(tmp_path, name, fps):
    times, numbers = sampled(write_video(tmp_path / name, numbered(20), rate=30), fps)
    assert numbers == list(range(20))
    assert times == pytest.approx([k / 30 for k in range(20)], abs=1e-3)


def test_a_frame_that_begins_just_after_the_moment_is_not_taken(tmp_path):
    path = write_video(tmp_path / "ntsc.mp4", numbered(60), rate=Fraction(30000, 1001))
    assert sampled(path, 1) == ([0, 1, 2], [0, 29, 59])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_time_runs_from_the_first_frame_at_a_variable_rate(tmp_path, name):
    times = [5 + t for t in (0, 0.1, 0.2, 0.3, 1.2, 1.3, 1.7, 1.8, 1.9, 2.0, 2.1)]
    path = write_video(tmp_path / name, numbered(11), times=times)
    assert sampled(path, 2) == ([0, 0.5, 1, 1.5, 2], [0, 3, 3, 5, 9])


def test_a_recording_that_begins_between_keyframes(tmp_path):
    path = write_video(tmp_path / "a.ts", numbered(30))
    with av.open(path) as file:
        second = [packet.pos for packet in file.demux()][1]
    path.write_bytes(path.read_bytes()[second:])
    assert sampled(path, 2) == ([0, 0.5, 1, 1.5], [10, 15, 20, 25])


def test_a_title_that_is_not_utf8(tmp_path):
    path = write_video(tmp_path / "a.mkv", numbered(2), setup=lambda s: s.metadata.update(a="cafe"))
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))
    assert probe(path).count == 2


def test_a_header_that_understates_the_length(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered(61), 30, [k / 30 for k in range(60)] + [5])
    assert sampled(path, 1, 3) == ([3, 4, 5], [59, 59, 60])


def test_a_large_file_is_measured_by_its_header(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "_LARGE", 0)
    path = write_video(tmp_path / "a.mp4", numbered(60), 30, muxer={"movflags": "faststart"})
    assert (probe(path).count, probe(path).duration) == (60, 2)
    with av.open(path) as file:
        cut = [packet.pos for packet in file.demux()][40]
    path.write_bytes(path.read_bytes()[:cut])
    with pytest.raises(ValueError, match="cut short"):
        sampled(path, 8)


def test_a_video_of_one_frame_gives_one(tmp_path):
    assert sampled(write_video(tmp_path / "one.mp4", numbered(1), rate=1), 8) == ([0], [0])


@pytest.mark.parametrize(
    ("pix_fmt", "matrix", "levels"),
    [("yuv420p", 1, 1), ("yuv420p", 6, 1), ("yuv420p", 1, 2), ("yuv420p10le", 1, 1)],
)
def test_colours_follow_the_files_matrix_range_and_depth(tmp_path, pix_fmt, matrix, levels):
    def tag(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, levels

    picture = np.full((32, 64, 3), (220, 40, 20), np.uint8)
    path = write_video(tmp_path / "a.mp4", [picture], pix_fmt=pix_fmt, setup=tag)
    assert difference(path, picture) < 1.5


@pytest.mark.parametrize("curve", ["SMPTE2084", "ARIB_STD_B67"])
def test_hdr_is_tone_mapped_back_to_the_picture_that_it_was_made_from(tmp_path, pictures, curve):
    colours = np.array([(200, 40, 20), (30, 160, 60), (40, 60, 200), (60, 60, 60)], np.uint8)
    for picture in [pictures[0], *(np.full((32, 64, 3), colour) for colour in colours)]:
        assert difference(write_hdr(tmp_path / "a.mp4", [picture], curve), picture) < 4


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.tiff"])
def test_exif_orientation_is_applied_as_pillow_does(tmp_path, pictures, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pictures[0]).save(path := tmp_path / "a.jpg", exif=exif, quality=98)
    upright = np.array(ImageOps.exif_transpose(Image.open(path)))
    if name == "a.tiff":
        Image.fromarray(pictures[0]).save(path := tmp_path / name, exif=exif)
    assert probe(path).size == upright.shape[:2]
    assert difference(path, upright) < 2


def test_a_rotation_flag_is_applied(tmp_path, pictures):
    sideways = [np.rot90(pictures[0], -1)]
    path = write_video(tmp_path / "a.mp4", sideways, setup=lambda s: s.set_display_rotation(90))
    assert difference(path, pictures[0]) < 4


@pytest.mark.parametrize("name", ["a b é.jpg", "100%d.png", "http:x.webp", "no-ending"])
def test_stills_with_awkward_names(tmp_path, pictures, name):
    kind = {"jpg": "jpeg", "webp": "webp"}.get(name.split(".")[-1], "png")
    Image.fromarray(pictures[0]).save(tmp_path / name, kind, quality=98)
    assert probe(tmp_path / name).still
    assert difference(tmp_path / name, pictures[0]) < 4


def test_a_tiff_with_an_editors_own_tags(tmp_path, pictures):
    Image.fromarray(pictures[0]).save(tmp_path / "a.tiff", tiffinfo={65000: "layers"})
    assert difference(tmp_path / "a.tiff", pictures[0]) == 0


def test_a_preview_that_follows_a_still_is_no_second_frame(tmp_path, pictures):
    image = Image.fromarray(pictures[0])
    image.save(tmp_path / "a", "MPO", save_all=True, append_images=[image.resize((64, 32))])
    assert len(list(probe(tmp_path / "a").frames(1))) == 1


def test_scaling_down_averages_fine_detail(tmp_path):
    noise = np.random.default_rng(0).integers(0, 2, (1000, 2000), np.uint8) * 255
    Image.fromarray(noise).save(tmp_path / "a.png")
    assert next(probe(tmp_path / "a.png").frames(1)).picture((50, 100)).float().std() < 10
