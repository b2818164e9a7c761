"""A file that is damaged, too large or a pointer to others gets one line, and opens nothing."""

import io
import shutil
import struct
import subprocess
import sys
import zlib

import av
import numpy as np
import pytest
from PIL import Image

from footage import box, write_video
from salvit360_nb.data.video import containers
from salvit360_nb.data.video.decoding import probe
from salvit360_nb.data.video.opening import open_video

INDEX_FIRST = {"muxer": {"movflags": "faststart"}}
VIDEOS = {
    "a.mp4": {},
    "index-first.mp4": INDEX_FIRST,
    "fragmented.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov+skip_trailer"}},
    "hevc.mp4": {"codec": "libx265", **INDEX_FIRST},
    "a.mkv": {},
    "no-duration.mkv": {"muxer": {"live": "1"}},
    "a.ts": {},
    "a.m2ts": {},
    "a.mpg": {"codec": "mpeg2video"},
    "a.avi": {"codec": "mpeg4"},
    "a.ogv": {"codec": "libvpx"},
    "a.y4m": {"codec": "rawvideo"},
}


def written(path, pictures):
    small = [picture[::4, ::4] for picture in pictures]
    if path.name in VIDEOS:
        write_video(path, small, 25, **VIDEOS[path.name])
    else:
        Image.fromarray(pictures[0]).save(path)
    assert len(list(probe(path).frames(25))) == (20 if path.name in VIDEOS else 1)
    return path.read_bytes()


def refused(path, cause, data=None):
    if data is not None:
        path.write_bytes(data)
    with pytest.raises((ValueError, OSError), match=cause) as caught:
        list(probe(path).frames(8))
    (line,) = str(caught.value).splitlines()
    assert line.startswith(f"{path}: ")


@pytest.mark.parametrize("name", [*VIDEOS, "a.jpg", "a.png", "a.webp", "a.tiff", "a.bmp", "a.avif"])
def test_a_file_cut_short_is_never_read_as_whole(tmp_path, pictures, name):
    data = written(tmp_path / name, pictures)
    for share in (0.02, 0.3, 0.6, 0.9, 0.97):
        refused(tmp_path / name, "cut short", data[: int(len(data) * share) | 1])


@pytest.mark.parametrize("name", ["index-first.mp4", "fragmented.mp4", "a.mkv", "a.avi"])
def test_a_file_that_lacks_exactly_its_last_frame(tmp_path, pictures, name):
    data = written(tmp_path / name, pictures)
    with av.open(tmp_path / name) as file:
        last = max(packet.pos or 0 for packet in file.demux())
    refused(tmp_path / name, "cut short", data[:last])


def test_a_cut_between_packets_shows_against_the_stated_duration(tmp_path, pictures):
    path = write_video(tmp_path / "a.flv", [picture[::4, ::4] for picture in pictures], 10)
    with av.open(path) as file:
        middle = [packet.pos for packet in file.demux()][10]
    refused(path, r"s of 2\.\d s are there", path.read_bytes()[:middle])


@pytest.mark.parametrize("name", ["index-first.mp4", "hevc.mp4", "a.mkv", "a.ts", "a.png", "a.jpg"])
def test_a_download_with_a_gap_or_an_unfilled_end(tmp_path, pictures, name):
    data = written(tmp_path / name, pictures)
    half = len(data) // 2
    refused(tmp_path / name, "damaged", data[:half] + bytes(2048) + data[half + 2048 :])
    refused(tmp_path / name, "damaged", data[:half].ljust(len(data), b"\0"))


def test_a_cameras_notes_after_the_last_box_are_no_damage(tmp_path, clip):
    (tmp_path / "a.mp4").write_bytes(clip.read_bytes() + b"lens and gyroscope data" * 9)
    assert len(list(probe(tmp_path / "a.mp4").frames(10))) == 20


def test_boxes_are_found_whichever_way_they_state_their_length():
    long, to_the_end = struct.pack(">I4sQ", 1, b"trak", 19) + b"one", b"\0\0\0\0traktwo"
    too_long = box(b"udta", struct.pack(">I4s", 99, b"name") + b"cut")
    file = io.BytesIO(box(b"moov", long, to_the_end) + too_long + box(b"trak", b"outside"))
    tracks = [file.getvalue()[a:b] for a, b in containers.find_boxes(file, b"moov/trak")]
    assert tracks == [b"one", b"two"]
    assert containers.read_box(file, b"udta/name") == b"cut"
    assert containers.read_box(file, b"moov/name") == b""


def test_files_that_are_no_video_are_named(tmp_path):
    refused(tmp_path / "empty.mp4", "empty", b"")
    refused(tmp_path / "notes.txt", "not a video", b"not a video\n" * 500)
    refused(tmp_path / "missing.mp4", "no such file")
    refused(tmp_path, "is a folder")
    with av.open(tmp_path / "sound.m4a", "w") as file:
        stream = file.add_stream("aac", 8000)
        frame = av.AudioFrame.from_ndarray(np.zeros((2, 4096), np.float32), "fltp")
        frame.sample_rate = 8000
        file.mux(stream.encode(frame) + stream.encode(None))
    refused(tmp_path / "sound.m4a", "no video")


LISTS = {
    "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n",
    "list.ffconcat": "ffconcat version 1.0\nfile other.ts\n",
    "list.mp4": "ffconcat version 1.0\nfile other.ts\n",
}


@pytest.mark.parametrize("name", LISTS)
def test_a_playlist_that_ffmpeg_would_follow_is_refused(tmp_path, pictures, name):
    write_video(tmp_path / "other.ts", pictures[:2])
    refused(tmp_path / name, "not a video", LISTS[name].encode())
    with av.open(tmp_path / name) as unguarded:
        assert len(list(unguarded.decode(video=0))) == 2


@pytest.mark.parametrize("name", ["file:1.png", "concat:1.png", "%d.png", "*.png", "{1,2}.png"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (16, 8), "white").save("1.png")
    with pytest.raises(FileNotFoundError, match="no such file"):
        probe(name)
    Image.new("RGB", (64, 32)).save(name)
    (frame,) = probe(name).frames(8)
    assert probe(name).size == (32, 64)
    assert frame.picture((4, 8)).max() == 0


@pytest.mark.parametrize("name", ["what?.jpg", "a.jpg"])
def test_the_content_decides_the_format_whatever_the_name(tmp_path, clip, pictures, name):
    assert probe(shutil.copy(clip, tmp_path / name)).count == 20
    Image.fromarray(pictures[0]).save(tmp_path / name, "png")
    assert probe(tmp_path / name).size == (256, 512)


def test_a_movie_that_refers_to_another_file_is_refused(tmp_path, pictures):
    other = write_video(tmp_path / "other.mov", pictures[:2])
    alias = bytearray(150)
    alias[130:134] = struct.pack(">2H", 1, 1)  # it lies in the same folder
    alias += struct.pack(">2H", 2, 12) + b"/x/other.mov" + b"\xff\xff\0\0"
    data, entry = bytearray(other.read_bytes()), box(b"alis", bytes(4), alias)
    place = data.rindex(b"moov")
    for kind in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        place = data.index(kind, place)
        (size,) = struct.unpack_from(">I", data, place - 4)
        struct.pack_into(">I", data, place - 4, size + len(entry) - 12)
    data[place + 12 : place + 24] = entry
    refused(tmp_path / "a.mov", "in another file", data)
    with av.open(tmp_path / "a.mov", options={"enable_drefs": "1"}) as unguarded:
        assert len(list(unguarded.decode(video=0))) == 2


def blank_png(path, width, height, rows=None):
    def chunk(content):
        return struct.pack(f">I{len(content)}sI", len(content) - 4, content, zlib.crc32(content))

    header = struct.pack(">2I5B", width, height, 8, 0, 0, 0, 0)
    pixels = zlib.compress(bytes((width + 1) * (rows or height)), 1)
    chunks = map(chunk, [b"IHDR" + header, b"IDAT" + pixels, b"IEND"])
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    return path


def test_16k_is_within_the_limit(tmp_path):
    assert probe(blank_png(tmp_path / "a.png", 16384, 8192)).size == (8192, 16384)


CAPPED = """
import resource, sys
from salvit360_nb.data.video.decoding import probe
with open("/proc/self/statm") as file:
    cap = int(file.read().split()[0]) * resource.getpagesize() + 100 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[1:]:
    try:
        print(probe(path).size)
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_enormous_frames_are_refused_within_100_megabytes(tmp_path, clip):
    paths = [blank_png(tmp_path / f"{n}.png", 2 * n, n, rows=1) for n in (11_200, 500_000)]
    Image.new("RGB", (16, 16)).save(jpeg := tmp_path / "a.jpg")
    sides = b"\x08\0\x10\0\x10", b"\x08" + struct.pack(">2H", 30_000, 60_000)
    jpeg.write_bytes(jpeg.read_bytes().replace(*sides))
    (y4m := tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W40000 H20000 F25:1\nFRAME\n" + bytes(99))
    allowed = blank_png(tmp_path / "16k.png", 16384, 8192, rows=1)
    command = [sys.executable, "-c", CAPPED, *paths, jpeg, y4m, allowed, clip]
    *refusals, no_room, small = subprocess.check_output(command, text=True).splitlines()
    assert [line.split(": ")[0] for line in refusals] == list(map(str, [*paths, jpeg, y4m]))
    assert all("more than 250 million pixels; scale it down" in line for line in refusals)
    assert "too little memory" in no_room
    assert small == "(256, 512)"


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.jpg", "a.png", "a.webp", "a.tiff"])
def test_the_limit_holds_for_every_format(tmp_path, pictures, monkeypatch, name):
    written(tmp_path / name, pictures)
    monkeypatch.setattr(containers, "MAX_PIXELS", 64 * 128 - 1)
    refused(tmp_path / name, "million pixels")


def test_a_clock_that_claims_days(tmp_path, pictures):
    path = write_video(tmp_path / "a.mkv", pictures[:2], times=[0, 101 * 3600])
    refused(path, "more than 100 hours")


@pytest.mark.parametrize("size", [(1, 1), (2, 1), (3, 5), (30_000, 2), (2, 30_000)])
def test_a_picture_of_any_shape_is_read(tmp_path, size):
    Image.new("RGB", size, "white").save(tmp_path / "a.png")
    video = open_video(tmp_path / "a.png", "erp")
    assert next(video.frames(1)).picture((8, 16)).min() > 250
