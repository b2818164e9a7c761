"""Times a model end to end against its paper's baseline, as ratios within one run.

A baseline is the stock float32 backbone doing the work that the paper's procedure does for one
map, a lower bound on the published code's cost. Ours is the extra time for each extra map between a
short and a long run of `salvit360 predict --fps 16 --no-overlay`; the rest is start-up.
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

from salvit360_nb import Predictor, load_model, load_result, predict
from salvit360_nb.checkpoints import save_model
from salvit360_nb.paver.encoder import BACKBONES
from salvit360_nb.runtime import choose_device

FPS = 16
BASELINES = {  # the baseline's name, its backbone, timm's options, and its batch for one map
    "paver": ("P", BACKBONES["vit-b16"][0], {"img_size": (224, 448)}, (1, 3, 224, 448)),
    "salvit360-paper": ("S", "resnet18.tv_in1k", {}, (8 * 18, 3, 224, 224)),
}
Run = Callable[[float], int]  # predicts the first so many seconds, and returns the number of maps


def baseline_timer(model: str, device: torch.device) -> Callable[[], float]:
    """A function that measures a model's baseline, in seconds for one map."""
    _, backbone, options, shape = BASELINES[model]
    network = timm.create_model(backbone, num_classes=0, **options).to(device).eval()
    batch = torch.randn(shape, device=device)

    @torch.inference_mode()
    def once() -> float:
        began = time.perf_counter()
        network.forward_features(batch).sum().item()
        return time.perf_counter() - began

    return lambda: statistics.median(once() for _ in range(7 if len(batch) == 1 else 3))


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
    for end in (0.3, seconds):
        began = time.perf_counter()
        timings.append((run(end), time.perf_counter() - began))
    (few, short), (many, long) = timings
    each = (long - short) / (many - few)
    return each, short - few * each


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="real footage: ERP, 1920x960, 30 fps, H.264")
    parser.add_argument("--model", choices=BASELINES, default="paver")
    parser.add_argument("--seconds", type=float, default=5, help="length of the long run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--random-weights", action="store_true", help="download no encoder")
    parser.add_argument("--rows", type=int, default=5, help="time only the first so many")
    args = parser.parse_args()

    with TemporaryDirectory() as scratch:
        out, encoder = Path(scratch), scratch if args.random_weights else None
        letter, backbone, *_ = BASELINES[args.model]
        if encoder:
            save_file(timm.create_model(backbone).state_dict(), out / "model.safetensors")
        model = save_model(load_model(args.model, encoder), out / "model")  # any weights will do
        common = [
            "--model",
            model,
            "--device",
            args.device,
            *(["--encoder", encoder] if encoder else []),
        ]
        predictor = Predictor(model, args.device, encoder=encoder)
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
        baseline = baseline_timer(args.model, choose_device(args.device))
        print(f"torch {torch.__version__}, {args.device}, {torch.get_num_threads()} threads\n")
        print(f"| Run | s a map | Baseline {letter}, s | Times as fast (range) | Start-up, s |")
        print("| --- | --- | --- | --- | --- |")
        for name, run in list(runs.items())[: args.rows]:
            rounds = [(baseline(), *cost(run, args.seconds)) for _ in range(args.rounds)]
            theirs, ours, start = map(statistics.median, zip(*rounds, strict=True))
            ratios = sorted(p / each for p, each, _ in rounds)
            ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            print(f"| {name} | {ours:.3f} | {theirs:.3f} | {ratio} | {start:.1f} |", flush=True)


if __name__ == "__main__":
    main()
