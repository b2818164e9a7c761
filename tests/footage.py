"""Makes the files that the tests read, with PyAV and FFmpeg's filters and none of our own code."""

import os
import socket
import struct
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from av.video.reformatter import ColorTrc

MATRICES = {1: "ITU709", 9: "BT2020"}
OPTIONS = {  # for each encoder: nearly lossless, and quick
    "libx264": {"crf": "12"},
    "libx265": {"crf": "12", "x265-params": "log-level=none"},
    "libvpx": {"crf": "12", "cpu-used": "8"},
    "libvpx-vp9": {"crf": "12", "cpu-used": "8"},
    "libsvtav1": {"crf": "12", "preset": "12"},
    "mpeg4": {"qmin": "1", "qmax": "1"},
    "mpeg2video": {"qmin": "1", "qmax": "1"},
}
V360 = {
    "erp": ("e", (2, 4)),
    "cubemap": ("c3x2", (2, 3)),
    "rcmp": ("c3x2:out_forder=lfrdbu:out_frot=000313", (2, 3)),
    "eac": ("eac", (2, 3)),
    "tsp": ("tsp", (2, 4)),
}


def real(name):
    """A path within the folder of real footage; skips the test where there is none."""
    if not os.environ.get("SALVIT360_DATA"):
        pytest.skip("set SALVIT360_DATA to the folder of real footage")
    return Path(os.environ["SALVIT360_DATA"], name)


def torchrun(*arguments):
    """Run the `salvit360` command in two processes that talk over loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    programs = Path(sys.executable).parent
    command = [
        programs / "torchrun",
        "--nproc-per-node=2",
        *address,
        "--no-python",
        programs / "salvit360",
        *arguments,
    ]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.run(command, env=loopback, capture_output=True, text=True, timeout=300)


def as_frame(picture):
    form = "rgb48le" if picture.dtype == np.uint16 else "rgb24"
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), form)


def filtered(picture, name, arguments):
    """An RGB array [H, W, 3] of 8 or 16 bits, through one FFmpeg filter."""
    frame, graph = as_frame(picture), av.filter.Graph()
    form = frame.format.name
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=form, time_base=Fraction(1)
    )
    graph.link_nodes(source, graph.add(name, arguments), graph.add("buffersink")).configure()
    graph.push(frame)
    return graph.pull().to_ndarray(format=form)


def v360(picture, projection, height):
    """An ERP array in another projection, by FFmpeg."""
    output, (rows, columns) = V360[projection]
    return filtered(picture, "v360", f"e:{output}:w={height * columns // rows}:h={height}")


def write_video(
    path, pictures, rate=10, times=None, codec="libx264", pix_fmt="yuv420p", muxer=None, setup=None
):
    """Encode RGB arrays, at a steady `rate` or at `times` in seconds."""
    with av.open(f"file:{path}", "w", options=muxer) as file:
        stream = file.add_stream(codec, rate, {"g": "10", **OPTIONS.get(codec, {})})
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.pix_fmt = pix_fmt
        tick = Fraction(1, 1000) if times else 1 / Fraction(rate)
        stream.codec_context.time_base = tick
        if setup:
            setup(stream)
        for index, picture in enumerate(pictures):
            frame = as_frame(picture).reformat(
                format=pix_fmt,
                dst_colorspace=MATRICES.get(stream.codec_context.colorspace, "ITU601"),
                dst_color_range=stream.codec_context.color_range or 1,
            )
            frame.pts, frame.time_base = round(times[index] * 1000) if times else index, tick
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    if codec == "libsvtav1" and sys.platform == "linux":
        # Run as root, it gives this thread real-time priority, and every later child inherits that.
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return path


def tagged(**values):
    """A `setup` for `write_video` that sets attributes of the encoder."""
    return lambda stream: [setattr(stream.codec_context, *pair) for pair in values.items()]


def write_hdr(path, pictures, curve):
    """Encode RGB arrays as 10-bit BT.2020, with white at 203 nits, by the formulas of BT.2100."""
    to_wide = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * (np.array(pictures) / 255) ** 2.4 @ np.transpose(to_wide) + 1e-9
    if curve == "SMPTE2084":
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 * (nits / 1000 @ [[0.2627], [0.6780], [0.0593]]) ** (-1 / 6)
        bright = 0.17883277 * np.log((12 * scene).clip(1) - 0.28466892) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
    tags = tagged(colorspace=9, color_primaries=9, color_trc=ColorTrc[curve])
    deep = (signal * 65535).round().astype(np.uint16)
    return write_video(path, deep, pix_fmt="yuv420p10le", setup=tags)


def box(kind, *content):
    return struct.pack(">I", 8 + sum(map(len, content))) + kind + b"".join(content)


def tag_mp4(path, projection=b"equi", stereo=0, fields=bytes(16), pose=(0, 0, 0)):
    """Add Spherical Video V2 boxes to an H.264 MP4 file; the pose is yaw, pitch and roll."""
    version, angles = bytes(4), struct.pack(">3i", *(angle << 16 for angle in pose))
    pose, shape = box(b"prhd", version, angles), box(projection, version, fields)
    added = box(b"st3d", version, bytes([stereo]))
    added += box(b"sv3d", box(b"svhd", version, b"test\0"), box(b"proj", pose, shape))
    return add_boxes(path, added, b"mdia", b"minf", b"stbl", b"stsd", b"avc1")


def add_boxes(path, added, *within):
    """Add to a box within the first track of an MP4 file whose index is at its end."""
    data = bytearray(path.read_bytes())
    place = data.rindex(b"moov")
    for kind in (b"moov", b"trak", *within):
        place = data.index(kind, place)
        (size,) = struct.unpack_from(">I", data, place - 4)
        struct.pack_into(">I", data, place - 4, size + len(added))
    data[place - 4 + size : place - 4 + size] = added
    path.write_bytes(data)
    return path
