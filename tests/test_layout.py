"""Flags, tags and the picture decide how a file holds the sphere."""

import re
import struct
from fractions import Fraction

import numpy as np
import pytest
import torch

from footage import filtered, real, tag_mp4, tagged, v360, write_video
from salvit360_nb.data.synthetic import Scene
from salvit360_nb.data.video.opening import open_video


def shows(video, picture):
    read = next(video.frames(1)).picture(picture.shape[:2]).permute(1, 2, 0)
    return (read.float() - torch.tensor(picture)).abs().mean() < 5


def layout(video):
    return video.layout.projection, video.layout.stereo


@pytest.mark.parametrize(("stereo", "tag", "axis"), [("tb", 1, 0), ("sbs", 2, 1)])
def test_tagged_stereo_gives_the_left_eye(tmp_path, pictures, stereo, tag, axis):
    both = np.concatenate([pictures[0], 255 - pictures[0]], axis)  # unalike, so only the tag tells
    video = open_video(tag_mp4(write_video(tmp_path / "a.mp4", [both] * 2), stereo=tag))
    assert layout(video) == ("erp", stereo)
    assert shows(video, pictures[0])


def test_the_left_eye_is_found_when_it_comes_second(tmp_path, pictures):
    both = np.concatenate([255 - pictures[0], pictures[0]])
    path = write_video(
        tmp_path / "a.mkv", [both] * 2, setup=lambda s: s.metadata.update(stereo_mode="bottom_top")
    )
    assert shows(open_video(path), pictures[0])


@pytest.mark.parametrize(("stereo", "axis"), [("tb", 0), ("sbs", 1)])
def test_untagged_stereo_is_recognised(tmp_path, pictures, stereo, axis):
    frames = [np.concatenate([p, np.roll(p, 2, 1)], axis) for p in pictures[:4]]
    video = open_video(write_video(tmp_path / "a.mp4", frames))
    assert layout(video) == ("erp", stereo)
    assert shows(video, pictures[0])


@pytest.mark.parametrize("tag", [1, 2])
@pytest.mark.parametrize("name", ["erp", "cubemap", "rcmp", "eac", "tsp"])
def test_a_stereo_tag_left_on_one_eye_does_not_halve_it(tmp_path, pictures, name, tag):
    picture = v360(pictures[0], name, 256)
    path = tag_mp4(write_video(tmp_path / "a.mp4", [picture] * 2), stereo=tag)
    assert shows(open_video(path, "auto" if name == "erp" else name), picture)


def test_a_stereo_cubemap_keeps_its_tag(tmp_path, pictures):
    eyes = [v360(np.roll(pictures[0], shift, 1), "cubemap", 256) for shift in (0, 2)]
    path = write_video(tmp_path / "a.mp4", [np.concatenate(eyes)] * 2)
    assert shows(open_video(tag_mp4(path, b"cbmp", stereo=1, fields=bytes(8))), eyes[0])


def test_a_cubemap_tag_is_honoured_and_a_flag_overrules_it(tmp_path, pictures):
    path = write_video(tmp_path / "a.mp4", [v360(pictures[0], "cubemap", 256)] * 2)
    tag_mp4(path, b"cbmp", fields=bytes(8))
    assert layout(open_video(path)) == ("cubemap", "mono")
    assert layout(open_video(path, "eac", "sbs")) == ("eac", "sbs")


@pytest.mark.parametrize(
    ("kind", "fields", "cause"),
    [
        (b"mshp", bytes(16), "mesh"),
        (b"cbmp", struct.pack(">2I", 0, 4), "padded"),
    ],
)
def test_tags_that_we_cannot_read_are_refused_every_time(tmp_path, pictures, kind, fields, cause):
    cube = [v360(pictures[0], "cubemap", 256)] * 2
    path = tag_mp4(write_video(tmp_path / "a.mp4", cube), kind, fields=fields)
    for _ in range(2):
        with pytest.raises(ValueError, match=cause):
            open_video(path)


def test_non_square_pixels(tmp_path, pictures):
    def stretch(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    squeezed = filtered(pictures[0], "scale", "384:256")
    video = open_video(write_video(tmp_path / "a.mp4", [squeezed] * 2, setup=stretch))
    assert video.file.aspect == 2
    assert shows(video, pictures[0])


@pytest.mark.parametrize("eyes", [1, 2])
@pytest.mark.parametrize("opening", ["black", "title", "fade"])
def test_an_opening_does_not_decide_even_if_it_is_the_only_keyframe(
    tmp_path, pictures, opening, eyes
):
    film = np.concatenate([pictures[0][::2, ::2]] * eyes)
    first = np.zeros_like(film)
    first[40:60, 80:180] = 255 * (opening == "title")
    frames = [
        (film * (k / 12) ** 4).astype("u1") if opening == "fade" else first for k in range(12)
    ]
    one_keyframe = tagged(options={"sc_threshold": "0", "crf": "18"})
    path = write_video(tmp_path / "a.mp4", frames + [film] * 4, setup=one_keyframe)
    assert layout(open_video(path)) == ("erp", "mono" if eyes == 1 else "tb")


def test_flat_video_that_opens_on_black_is_refused(tmp_path, pictures):
    flat = not_erp(pictures[0])["flat"]
    with pytest.raises(ValueError, match="flat"):
        open_video(write_video(tmp_path / "a.mp4", [0 * flat] * 30 + [flat] * 6))


def test_one_flat_title_among_the_panoramas_is_outvoted(tmp_path, pictures):
    title = filtered(pictures[0], "v360", "e:flat:w=512:h=256")
    path = write_video(tmp_path / "a.mp4", [title] * 10 + pictures)
    assert layout(open_video(path)) == ("erp", "mono")


@pytest.mark.parametrize("logo", ["disc", "banner", "both poles"])
def test_a_logo_at_the_nadir_is_accepted(tmp_path, pictures, logo):
    picture = pictures[0].copy()
    if logo == "banner":
        picture[-30:, 180:330] = 255
        picture[-22:-8, 190:320:4] = 0
    else:  # a disc on the ground is a band in the picture; this one has lettering around it
        picture[-36:], picture[-30:-15, 4::8] = 0, 255
        picture[: 20 * (logo == "both poles")] = 0
    assert layout(open_video(write_video(tmp_path / "a.mp4", [picture] * 2))) == ("erp", "mono")


@pytest.mark.parametrize("seed", range(3))
def test_small_and_coarse_copies_are_accepted(tmp_path, seed):
    scene = Scene(seed, (120, 240))
    assert layout(open_video(scene.save(tmp_path / "a.mp4", 1, 2))) == ("erp", "mono")
    picture = Scene(seed, (256, 512)).frame(0).permute(1, 2, 0).numpy()
    coarse = {"codec": "mjpeg", "pix_fmt": "yuvj420p", "setup": tagged(qmin=25, qmax=25)}
    assert layout(open_video(write_video(tmp_path / "a.avi", [picture], **coarse)))[0] == "erp"


def test_eyes_that_differ_by_depth_and_exposure_are_still_stereo(tmp_path, pictures):
    shift = (6 + 6 * np.sin(np.arange(512) / 40)).astype(int)  # up to 8°
    other = (0.85 * pictures[0][:, (np.arange(512) + shift) % 512]).astype("u1")
    for stereo, axis in [("tb", 0), ("sbs", 1)]:
        path = write_video(tmp_path / "a.mp4", [np.concatenate([pictures[0], other], axis)])
        assert layout(open_video(path)) == ("erp", stereo)


def test_eyes_that_are_nothing_alike_are_not_read_as_one_sphere(tmp_path, pictures):
    path = write_video(tmp_path / "a.mp4", [np.concatenate([pictures[0], 255 - pictures[0]])])
    with pytest.raises(ValueError, match="`stereo`"):
        open_video(path)


@pytest.mark.parametrize("eyes", [1, 2])
def test_black_bars_are_not_taken_for_the_sphere(tmp_path, pictures, eyes):
    packed = np.concatenate([pictures[0][::eyes]] * eyes)
    with pytest.raises(ValueError, match="black bars"):
        open_video(
            write_video(tmp_path / "a.mp4", [np.pad(packed, ((16, 16), (0, 0), (0, 0)))] * 2)
        )


def not_erp(picture):
    rows, columns = np.mgrid[:256, :512]
    discs = np.hypot(rows - 127.5, columns % 256 - 127.5)[..., None] < 126
    flat = filtered(picture, "v360", "e:flat:w=480:h=270")
    lenses = filtered(picture, "v360", "e:dfisheye:w=512:h=256")
    flared = np.where(discs, lenses, lenses // 8 + 15)
    sides = np.split(filtered(picture, "v360", "e:c6x1:w=768:h=128"), 6, 1)
    (right, left, up, down, front, back), no = sides, np.full_like(sides[0], 255)
    cross = [[no, up, no, no], [left, front, right, back], [no, down, no, no]]
    return {
        **{name: v360(picture, name, 256) for name in ("cubemap", "rcmp", "eac", "tsp")},
        "flat": flat,
        "boxed": np.pad(flat, ((20, 20), (40, 40), (0, 0))),
        "fisheye": lenses * discs,
        "slide": np.pad(flat[::2, ::2], ((61, 60), (136, 136), (0, 0)), constant_values=255),
        "180": picture[:, 128:384],
        "180 stereo": np.concatenate([picture[:, 128:384], picture[:, 130:386]], 1),
        "eac stereo": np.concatenate([v360(picture, "eac", 256)] * 2),
        "horizon": picture[50:200, 50:350],
        "strip": picture[64:192],
        "lenses": filtered(picture, "v360", "e:dfisheye:h_fov=195:v_fov=195:w=512:h=256"),
        "flared fisheye": np.pad(flared, ((0, 32), (0, 0), (0, 0))),
        "one fisheye": flared[:, :256],
        "cube strip": np.concatenate(sides, 1),
        "cube cross": np.concatenate([np.concatenate(row, 1) for row in cross]),
        "sideways eac": np.concatenate([np.rot90(v360(picture, "eac", 256))] * 2, 1),
    }


PLAIN = {  # causes that the picture proves, whatever its tag says
    "cubemap": "six faces; pass `projection='cubemap'`$",
    "rcmp": "or else rcmp$",
    "eac": "pass `projection='eac'`",
    "eac stereo": "pass `projection='eac'`",
    "sideways eac": "pass `projection='eac'`",
    "tsp": "pass `projection='tsp'`$",
    "boxed": "black bars",
    "fisheye": "dual fisheye.; stitch it in the camera's software$",
    "lenses": "dual fisheye.; stitch it in the camera's software$",
    "flared fisheye": "dual fisheye.; stitch it in the camera's software$",
    "one fisheye": "a circle .fisheye.; make it equirectangular in the camera's software$",
    "cube strip": "one strip.*v360=c6x1:e.$",
    "cube cross": "as a cross; convert it to equirectangular in a panorama editor$",
    "180": "pass `projection='erp180'`$",
    "180 stereo": "pass `projection='erp180'`$",
    "strip": "a band of the sphere, or a cylindrical",
}
CAUSES = PLAIN | dict.fromkeys(["flat", "slide", "horizon"], "flat.*pass `projection")


@pytest.fixture(scope="module")
def others(pictures):
    return not_erp(pictures[0])


@pytest.mark.parametrize("kind", CAUSES)
def test_an_untagged_picture_that_is_not_erp_is_refused_unless_a_flag_says_so(
    tmp_path, others, kind
):
    path = write_video(tmp_path / "a.mp4", [others[kind]] * 2)
    with pytest.raises(ValueError, match=f"a.mp4: has no 360° tag.*{CAUSES[kind]}"):
        open_video(path)
    assert layout(open_video(path, "erp", "mono")) == ("erp", "mono")


@pytest.mark.parametrize("kind", PLAIN)
def test_a_tag_that_the_picture_contradicts_is_not_believed(tmp_path, others, kind):
    path = tag_mp4(write_video(tmp_path / "a.mp4", [others[kind]] * 2))
    with pytest.raises(ValueError, match=f"is tagged as equirectangular, but.*{PLAIN[kind]}"):
        open_video(path)


@pytest.mark.parametrize("tag", [None, b"mshp"])
@pytest.mark.parametrize("kind", ["eac", "eac stereo", "sideways eac"])
def test_following_the_advice_gives_the_panorama(tmp_path, pictures, others, kind, tag):
    path = write_video(tmp_path / "a.mp4", [others[kind]] * 2)
    with pytest.raises(ValueError, match="; pass `projection") as refusal:
        open_video(tag_mp4(path, tag) if tag else path)
    video = open_video(path, re.search(r"`projection='(\w+)'`", str(refusal.value))[1])
    seen = video.panorama(next(video.frames(1)), (256, 512)).permute(1, 2, 0)
    assert (seen.float() - torch.tensor(pictures[0])).abs().mean() < 6


@pytest.mark.parametrize("height", [256, 288])
def test_a_tagged_sphere_with_a_poor_seam_passes(tmp_path, pictures, height):
    uneven = (pictures[0][:, 30:] * np.linspace(0.5, 1, 482)[:, None]).astype("u1")
    path = write_video(tmp_path / "a.mp4", [filtered(uneven, "scale", f"512:{height}")] * 2)
    with pytest.raises(ValueError, match="do not join"):
        open_video(path)
    assert layout(open_video(tag_mp4(path))) == ("erp", "mono")


@pytest.mark.parametrize(("stereo", "axis", "tag"), [("tb", 0, 0), ("sbs", 1, 0), ("sbs", 1, 1)])
def test_two_eyes_overrule_another_packing(tmp_path, pictures, stereo, axis, tag):
    both = np.concatenate([pictures[0], np.roll(pictures[0], 2, 1)], axis)
    path = tag_mp4(write_video(tmp_path / "a.mp4", [both] * 2), stereo=tag)
    assert layout(open_video(path)) == ("erp", stereo)


def test_a_cubemap_tag_left_on_erp_is_not_believed(tmp_path, pictures):
    path = tag_mp4(write_video(tmp_path / "a.mp4", pictures[:2]), b"cbmp", fields=bytes(8))
    assert layout(open_video(path)) == ("erp", "mono")


def test_real_clips():
    stereo = {
        "congo.mp4": "tb",
        "testRoom1_1080Stereo.mp4": "tb",
        "testRoom1_1920Mono.mp4": "mono",
        **dict.fromkeys(["pano.webm", "car.mp4", "tunnel.mp4", "battle.mp4"], "mono"),
    }
    for name, expected in stereo.items():
        assert layout(open_video(real("clips") / name)) == ("erp", expected)
    with pytest.raises(ValueError, match="mesh"):
        open_video(real("clips/sphericalv2.mp4"))


def test_every_real_panorama_is_accepted():
    folders = ["panoramas", "more-panoramas", "sphere-gaze/images", "sphere-heads/stills/images"]
    paths = [path for folder in folders for path in real(folder).glob("*.jpg")]
    assert [layout(open_video(path)) for path in paths] == [("erp", "mono")] * 84


def test_real_photographs_are_refused():
    paths = sorted(real("flat-gaze").glob("*/stimuli/*"))[::20]
    assert len(paths) == 85
    for path in paths:
        with pytest.raises(ValueError, match="no 360° tag"):
            open_video(path)
