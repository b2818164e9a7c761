"""Peak memory and time of `salvit360 predict` on large and long video, against a short 2K run."""

import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from common import arguments, heading, remake, row

CASES = [(1920, 3), (1920, 30), (3840, 3), (7680, 2)]  # width in pixels, and seconds


def measure(path: Path, model: str) -> tuple[float, float]:
    """Peak resident gigabytes and seconds of one run, with the default settings."""
    program = Path(sys.executable).with_name("salvit360")
    command = [program, "predict", path, "-o", path.parent / model, "--model", model]
    began = time.perf_counter()
    run = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(run.pid, 0)
    if status:
        sys.exit(f"salvit360 predict failed on {path.name}")
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_maxrss * unit / 1e9, time.perf_counter() - began


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--models", nargs="*", default=["gaze", "paver"])
    args = parser.parse_args()

    with (
        TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1) as apart,
    ):  # a child inherits our peak
        paths = [
            apart.submit(remake, args.video, Path(scratch, f"{w}-{s}.mp4"), w, s).result()
            for w, s in CASES
        ]
        heading("Model", "Input", "Peak memory, GB", "Against the first", "Whole run, s")
        for model in args.models:
            runs = [measure(path, model) for path in paths]
            for (width, length), (peak, took) in zip(CASES, runs, strict=True):
                row(
                    f"`{model}`",
                    f"{width} px, {length} s",
                    f"{peak:.2f}",
                    f"{peak / runs[0][0]:.2f}",
                    f"{took:.1f}",
                )


if __name__ == "__main__":
    main()
