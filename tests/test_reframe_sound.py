"""What `reframe` does with ambisonic sound, loudspeaker sound and HDR."""

import struct

import av
import numpy as np
import pytest

from footage import box, real, write_hdr, write_video
from salvit360_nb.apps.reframing.keyframes import Keyframes
from salvit360_nb.apps.reframing.rendering import render_path
from salvit360_nb.data.video.opening import open_video

RATE = 48_000


def tone(hertz, level=0.3):
    return level * np.sin(2 * np.pi * hertz * np.arange(RATE) / RATE)


def with_sound(path, codec, layout, channels, **options):
    """One second of grey, with these waves by their channel's number."""
    with av.open(path, "w") as file:
        picture = file.add_stream("libx264", 1, width=64, height=32)
        sound = file.add_stream(codec, RATE, options, layout=layout)
        waves = np.zeros((RATE, av.AudioLayout(layout).nb_channels), "float32")
        for index, wave in channels.items():
            waves[:, index] = wave
        frame = av.AudioFrame.from_ndarray(waves.reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts = RATE, 0
        grey = av.VideoFrame.from_ndarray(np.full((32, 64, 3), 128, "uint8"))
        file.mux([*picture.encode(grey), *picture.encode(None)])
        file.mux([*sound.encode(frame), *sound.encode(None)])
    return path


def tag_ambisonic(path, order, channel_map):
    """Add an SA3D box to the last track of an MP4 file whose index is at its end."""
    count = len(channel_map)
    kind = 0x80 * (count > (order + 1) ** 2)
    added = box(b"SA3D", struct.pack(f">BBIBBI{count}I", 0, kind, order, 0, 0, count, *channel_map))
    data = bytearray(path.read_bytes())
    places = [data.rindex(name) for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd")]
    for place in [*places, places[-1] + 16]:  # the last is the sample entry
        (size,) = struct.unpack_from(">I", data, place - 4)
        struct.pack_into(">I", data, place - 4, size + len(added))
    data[place - 4 + size : place - 4 + size] = added
    path.write_bytes(data)
    return path


def filmed(source, out, *lons):
    """Film a second-long turn through these longitudes."""
    keys = Keyframes(np.linspace(0, 1, len(lons)), np.array([[lon, 0.0, 90] for lon in lons]))
    render_path(open_video(source, "erp", "mono"), keys, out, (36, 64))
    return out


def heard(source, folder, *lons):
    with av.open(filmed(source, folder / "out.mp4", *lons or [0])) as file:
        return np.concatenate([frame.to_ndarray() for frame in file.decode(audio=0)], 1)


def strength(waves, hertz, start=0.3, seconds=0.5):
    """The amplitude of one tone in each channel."""
    part = waves[..., round(start * RATE) :][..., : round(seconds * RATE)]
    return 2 * abs((part * np.exp(2j * np.pi * hertz * np.arange(part.shape[-1]) / RATE)).mean(-1))


RIGHT = {0: tone(440), 1: -tone(440)}
FOLLOWS, CENTRED = [0.15, 0.45], [0.3, 0.3]
NAMELESS = {"mapping_family": "255"}


@pytest.mark.parametrize(
    ("name", "codec", "layout", "options", "order", "expected"),
    [
        ("in.mp4", "aac", "4.0", {}, 1, FOLLOWS),
        ("in.mp4", "aac", "5.1", {}, 1, FOLLOWS),
        ("in.mp4", "libopus", "9 channels", NAMELESS, 2, FOLLOWS),
        ("in.mov", "pcm_s16le", "11 channels", {}, 2, FOLLOWS),
        ("in.mkv", "libopus", "ambisonic 1", {"mapping_family": "2"}, None, FOLLOWS),
        ("in.mkv", "libopus", "ambisonic 2+stereo", {"mapping_family": "2"}, None, FOLLOWS),
        ("in.mp4", "aac", "4.0", {}, None, CENTRED),
        ("in.mkv", "libopus", "6 channels", NAMELESS, None, CENTRED),
        ("in.mkv", "pcm_s24le", "9 channels", {}, None, CENTRED),
        ("in.mkv", "pcm_s16le", "18 channels", {}, None, CENTRED),
    ],
)
def test_a_sound_field_is_mixed(name, codec, layout, options, order, expected, tmp_path):
    count = av.AudioLayout(layout).nb_channels
    pair = {count - 2: tone(1000), count - 1: tone(1500)} if count in (6, 11, 18) else {}
    source = with_sound(tmp_path / name, codec, layout, RIGHT | pair, **options)
    if order:
        tag_ambisonic(source, order, range(count))
    waves = heard(source, tmp_path)
    assert strength(waves, 440) == pytest.approx(expected, abs=0.02)
    assert strength(waves.mean(0), 440) == pytest.approx(0.3, abs=0.02)
    assert strength(waves, 1000) == pytest.approx([0.3 * bool(pair), 0], abs=0.02)
    assert strength(waves, 1500) == pytest.approx([0, 0.3 * bool(pair)], abs=0.02)


def test_sound_turns_with_the_camera(tmp_path):
    front = tone(1000, 0.2)
    channels = {0: tone(440) + front, 1: -tone(440), 3: front}
    source = with_sound(tmp_path / "in.mov", "pcm_s16le", "4.0", channels)
    waves = heard(tag_ambisonic(source, 1, range(4)), tmp_path, 0, 0, 90, 90)
    before, after = (
        [strength(waves, hz, start, 0.2) for hz in (440, 1000)] for start in (0.1, 0.7)
    )
    assert np.allclose(before, [FOLLOWS, [0.2, 0.2]], atol=0.01)
    assert np.allclose(after, [CENTRED, [0.3, 0.1]], atol=0.01)


def test_a_head_locked_pair_may_come_first(tmp_path):
    source = with_sound(tmp_path / "in.mov", "pcm_s16le", "5.1", {0: tone(1000), 2: tone(440)})
    waves = heard(tag_ambisonic(source, 1, [4, 5, 0, 1, 2, 3]), tmp_path)
    assert strength(waves, 440) == pytest.approx(CENTRED, abs=0.02)
    assert strength(waves, 1000) == pytest.approx([0.3, 0], abs=0.02)


@pytest.mark.parametrize("ambisonic", [True, False])
def test_a_loud_mix_does_not_clip(ambisonic, tmp_path):
    channels = dict.fromkeys([0, 1, 4, 5], tone(440, 0.95))
    source = with_sound(tmp_path / "in.mov", "pcm_s16le", "5.1", channels)
    waves = heard(tag_ambisonic(source, 1, range(6)) if ambisonic else source, tmp_path)
    assert abs(waves).max() < 1
    assert strength(waves, 440).max() > 0.8
    assert strength(waves, 3 * 440).max() < 0.01  # clipping would make overtones


@pytest.mark.parametrize("codec", ["libopus", "pcm_s16le", "ac3"])
def test_true_surround_keeps_its_sides_and_its_centre(codec, tmp_path):
    source = with_sound(tmp_path / "in.mkv", codec, "5.1", {1: tone(440), 2: tone(1000)})
    waves = heard(source, tmp_path, 180)
    assert strength(waves, 440) == pytest.approx([0, 0.3], abs=0.02)
    assert strength(waves, 1000) == pytest.approx([0.21, 0.21], abs=0.02)


@pytest.mark.parametrize(
    ("name", "tones"),
    [("aac.mp4", [440]), ("head-locked.mp4", [440, 1000]), ("untagged.mkv", [440])],
)
def test_awkward_files_keep_their_tones_in_mono(name, tones, tmp_path):
    mono = heard(real(f"awkward/ambisonic-{name}"), tmp_path).mean(0)
    assert [strength(mono, hertz) for hertz in tones] == pytest.approx([0.3] * len(tones), abs=0.02)


@pytest.mark.parametrize("curve", ["SMPTE2084", "ARIB_STD_B67"])
def test_hdr_comes_out_as_the_ordinary_picture(curve, pictures, tmp_path):
    def seen(source):
        with av.open(filmed(source, tmp_path / "out.mp4", 20)) as file:
            frame = next(file.decode(video=0))
        return frame, frame.to_ndarray(format="rgb24").astype(float)

    dim = [(0.8 * pictures[0]).astype("uint8")]  # below the highlights, which are compressed
    frame, ours = seen(write_hdr(tmp_path / "hdr.mp4", dim, curve))
    assert frame.format.name == "yuv420p"
    assert (frame.color_trc, frame.color_primaries, frame.colorspace) == (1, 1, 1)  # BT.709
    assert abs(ours - seen(write_video(tmp_path / "sdr.mp4", dim))[1]).mean() < 4
