"""Peak memory and time of `salvit360 predict` on large and long video, against a short 2K run.

The inputs are one second of the given footage, enlarged and repeated.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av

CASES = [(1920, 3), (1920, 30), (3840, 3), (7680, 3)]  # width in pixels, and seconds
RATE = 30


def enlarge(source: Path, path: Path, width: int, seconds: int) -> None:
    with av.open(source) as original, av.open(path, "w") as copy:
        frames = list(islice(original.decode(video=0), RATE))
        stream = copy.add_stream("libx264", RATE, {"preset": "superfast"})
        stream.codec_context.width, stream.codec_context.height = width, width // 2
        for index, frame in enumerate(islice(cycle(frames), seconds * RATE)):
            frame.pts, frame.time_base = index, 1 / stream.codec_context.framerate
            copy.mux(stream.encode(frame))
        copy.mux(stream.encode(None))


def measure(path: Path) -> tuple[float, float]:
    """Peak resident gigabytes and seconds of one run, with the default settings."""
    command = [Path(sys.executable).with_name("salvit360"), "predict", path, "-o", path.parent]
    began = time.perf_counter()
    run = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit(f"salvit360 predict failed on {path.name}")
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_maxrss * unit / 1e9, time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="ERP footage of one eye")
    source = parser.parse_args().video

    print("| Input | Peak memory, GB | Against the first row | Whole run, s |")
    print("| --- | --- | --- | --- |")
    peaks = []
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as apart:
        for width, seconds in CASES:
            path = Path(scratch, f"{width}-{seconds}.mp4")
            apart.submit(
                enlarge, source, path, width, seconds
            ).result()  # a child inherits our peak
            peak, took = measure(path)
            peaks.append(peak)
            name = f"{width}×{width // 2}, {seconds} s"
            print(f"| {name} | {peak:.2f} | {peak / peaks[0]:.2f} | {took:.1f} |", flush=True)


if __name__ == "__main__":
    main()
