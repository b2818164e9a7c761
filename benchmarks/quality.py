"""Times quality scores of a 4K pair against decoding both files, as ratios within one run.

The baseline decodes every frame of both files with PyAV, on all cores, and does nothing with them.
Ours is the whole call of `quality`, opening the files included; that weighs more on a short clip.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av

from salvit360_nb import predict
from salvit360_nb.apps.quality import quality

WIDTH, HEIGHT, FPS = 3840, 1920, 30


def enlarge(source: Path, target: Path, frames: int, qp: int) -> Path:
    """The first frames of a video, as 4K H.264 at a constant quantiser."""
    with av.open(source) as original, av.open(target, "w") as copy:
        stream = copy.add_stream("libx264", FPS, {"qp": str(qp), "preset": "veryfast"})
        stream.width, stream.height = WIDTH, HEIGHT
        for index, frame in enumerate(islice(original.decode(video=0), frames)):
            large = frame.reformat(WIDTH, HEIGHT, "yuv420p")
            large.pts, large.time_base, large.pict_type = index, Fraction(1, FPS), 0
            copy.mux(stream.encode(large))
        copy.mux(stream.encode(None))
    return target


def decode(*paths: Path) -> None:
    for path in paths:
        with av.open(path) as file:
            file.streams.video[0].thread_type = "AUTO"
            for _ in file.decode(video=0):
                pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="ERP footage, from which a 4K pair is made")
    parser.add_argument("impaired", type=Path, nargs="?", help="time these two as they are")
    parser.add_argument("--frames", type=int, default=300, help="of the pair that is made")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=6, help="time only the first so many")
    parser.add_argument("--cpu-time", action="store_true", help="instead of the wall clock")
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter

    def seconds(work: Callable[[], object]) -> float:
        began = clock()
        work()
        return clock() - began

    with TemporaryDirectory() as scratch:
        pair = [args.video, args.impaired]
        if not args.impaired:
            pair = [
                enlarge(args.video, Path(scratch, f"{q}.mp4"), args.frames, q) for q in (18, 37)
            ]
        saved = predict(pair[0], model="equator", overlay=False, progress=False)  # any maps will do
        rows = {
            "PSNR and WS-PSNR": {"metrics": "psnr,ws_psnr"},
            "All three (the default)": {},
            "All three, with chroma": {"chroma": True},
            "PSNR and WS-PSNR, by a saved result": {
                "metrics": "psnr,ws_psnr",
                "result": saved.folder,
            },
            "All three, by a saved result": {"result": saved.folder},
            "All three, with bilinear S-PSNR": {"sampling": "bilinear"},
        }
        read = saved.run["input"]
        print(f"{read['size'][1]}x{read['size'][0]}, {read['frames']} frames, {clock.__name__}\n")
        print("| Scores | ms a frame | Decoding both, ms | Ratio (range) |")
        print("| --- | --- | --- | --- |")
        for name, options in list(rows.items())[: args.rows]:
            works = (partial(quality, *pair, progress=False, **options), partial(decode, *pair))
            rounds = [[seconds(work) for work in works] for _ in range(args.rounds)]
            ours, theirs = (
                1000 * statistics.median(each) / read["frames"]
                for each in zip(*rounds, strict=True)
            )
            ratios = sorted(a / b for a, b in rounds)
            ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            print(f"| {name} | {ours:.1f} | {theirs:.1f} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
