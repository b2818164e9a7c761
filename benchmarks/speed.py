"""Times PAVER end to end against baseline P, as ratios within one run.

Baseline P is the stock float32 ViT-B/16 on one 224x448 frame, a lower bound on what the published
code spends on a map. Ours is the extra time for each extra map between a short and a long run of
`salvit360 predict --fps 16 --no-overlay`. What is left of the short run is start-up.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch
from safetensors.torch import save_file

from salvit360_nb import Predictor, load_result, predict
from salvit360_nb.paver.encoder import BACKBONES
from salvit360_nb.runtime import choose_device

FPS = 16
BACKBONE = BACKBONES["vit-b16"][0]
Run = Callable[[float], int]  # predicts the first so many seconds, and returns the number of maps


def baseline_p(device: torch.device) -> Callable[[], float]:
    """A function that measures baseline P, in seconds for one map."""
    vit = timm.create_model(BACKBONE, img_size=(224, 448), num_classes=0).to(device).eval()
    frame = torch.randn(1, 3, 224, 448, device=device)

    @torch.inference_mode()
    def once() -> float:
        began = time.perf_counter()
        vit.forward_features(frame).cpu()
        return time.perf_counter() - began

    return lambda: statistics.median(once() for _ in range(7))


def command_line(video: Path, out: Path, options: list[str], end: float) -> int:
    program = Path(sys.executable).with_name("salvit360")
    arguments = ["predict", video, "-o", out, "--fps", FPS, "--end", end, "--overwrite", *options]
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return len(load_result(done.stdout.strip()).maps)


def python(video: Path, predictor: Predictor, end: float) -> int:
    return len(
        predict(video, model=predictor, fps=FPS, end=end, overlay=False, progress=False).maps
    )


def cost(run: Run, seconds: float) -> tuple[float, float]:
    """Seconds for each extra map, and seconds of start-up."""
    timings = []
    for end in (5 / FPS, seconds):
        began = time.perf_counter()
        timings.append((run(end), time.perf_counter() - began))
    (few, short), (many, long) = timings
    each = (long - short) / (many - few)
    return each, short - few * each


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="real footage: ERP, 1920x960, 30 fps, H.264")
    parser.add_argument("--seconds", type=float, default=5, help="length of the long run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--random-weights", action="store_true", help="download no encoder")
    parser.add_argument("--quick", action="store_true", help="time only the first row")
    args = parser.parse_args()

    with TemporaryDirectory() as scratch:
        out, encoder = Path(scratch), scratch if args.random_weights else None
        if encoder:
            save_file(timm.create_model(BACKBONE).state_dict(), out / "model.safetensors")
        common = ["--device", args.device, *(["--encoder", encoder] if encoder else [])]
        predictor = Predictor("paver", args.device, encoder=encoder)
        python(args.video, predictor, 1 / FPS)  # builds the geometry

        def command(*options: str) -> Run:
            return partial(command_line, args.video, out, [*common, *options])

        runs = {
            f"command line, `auto` ({predictor.precision})": command("--no-overlay"),
            "the same with the overlay": command(),
            "Python, with a `Predictor` at hand": partial(python, args.video, predictor),
            "command line, `bf16`": command("--no-overlay", "--precision", "bf16"),
            "command line, `fp32`": command("--no-overlay", "--precision", "fp32"),
        }
        baseline = baseline_p(choose_device(args.device))
        print(f"torch {torch.__version__}, {args.device}, {torch.get_num_threads()} threads\n")
        print("| Run | s a map | Baseline P, s | Times as fast (range) | Start-up, s |")
        print("| --- | --- | --- | --- | --- |")
        for name, run in list(runs.items())[: 1 if args.quick else None]:
            rounds = [(baseline(), *cost(run, args.seconds)) for _ in range(args.rounds)]
            theirs, ours, start = map(statistics.median, zip(*rounds, strict=True))
            ratios = sorted(p / each for p, each, _ in rounds)
            ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            print(f"| {name} | {ours:.3f} | {theirs:.3f} | {ratio} | {start:.1f} |", flush=True)


if __name__ == "__main__":
    main()
