"""Times each model end to end against its paper's baseline, and the start of the command.

A baseline is the stock float32 backbone doing the work that the paper's procedure does for one
map, a lower bound on the published code's cost. Ours is the extra time for each extra map between a
short and a long run of `salvit360 predict --fps 16 --no-overlay` on 1920x960 H.264.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch
from common import arguments, heading, middle, race, ratio, remake, row, salvit360
from safetensors.torch import save_file

from salvit360_nb import load_model
from salvit360_nb.checkpoints import save_model
from salvit360_nb.gaze.model import GazeConfig
from salvit360_nb.paver.encoder import BACKBONES

FPS, RESNET, VIT = 16, "resnet18.tv_in1k", BACKBONES["vit-b16"][0]
BASELINES = {  # the backbone, timm's options, the batch for one map, and how often to run it
    "S": (RESNET, {}, (8 * 18, 3, 224, 224), 1),
    "P": (VIT, {"img_size": (224, 448)}, (1, 3, 224, 448), 8),
}
MODELS = {  # the baseline, the model's own backbone, and the seconds of video in a long run
    "gaze": ("S", GazeConfig.backbone, 12),
    "salvit360": ("S", GazeConfig.backbone, 6),
    "salvit360-paper": ("S", RESNET, 6),
    "paver": ("P", VIT, 6),
}


def baseline(letter: str, device: str) -> Callable[[], object]:
    backbone, options, shape, repeats = BASELINES[letter]
    network = timm.create_model(backbone, num_classes=0, **options).to(device).eval()
    batch = torch.randn(shape, device=device)

    @torch.inference_mode()
    def work() -> None:
        for _ in range(repeats):
            network.forward_features(batch).sum().item()

    work()
    return work


def model_options(name: str, folder: Path, random_weights: bool) -> list[object]:
    encoder = folder if random_weights else None
    if encoder:
        save_file(timm.create_model(MODELS[name][1]).state_dict(), folder / "model.safetensors")
    checkpoint = save_model(load_model(name, encoder), folder / name)  # any head will do
    return ["--model", checkpoint, *(["--encoder", encoder] if encoder else [])]


def start_up(predict: Callable[..., object], rounds: int) -> None:
    imports = partial(subprocess.run, [sys.executable, "-c", "import torch, timm"], check=True)
    theirs, helps, firsts = race(
        rounds, imports, partial(salvit360, "--help"), partial(predict, "--end", 0.01)
    )
    heading("Start-up", "s", "Against importing torch and timm")
    row("`salvit360 --help`", middle(helps), ratio(helps, theirs))
    row("The first map, with its overlay", middle(firsts), ratio(firsts, theirs))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--random-weights", action="store_true", help="download no encoder")
    args = parser.parse_args()
    print(f"torch {torch.__version__}, {args.device}, {torch.get_num_threads()} threads")

    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        video = remake(args.video, folder / "a.mp4", 1920, 13)
        hardware = ["--precision", args.precision, "--device", args.device]
        predict = partial(salvit360, "predict", video, "-o", folder, "--overwrite", *hardware)
        heading("Model", "ms a map", "Baseline, s", "Times as fast (range)", "Start-up, s")
        for name in args.models:
            letter, _, length = MODELS[name]
            options = model_options(name, folder, args.random_weights)
            run = partial(predict, *options, "--fps", FPS, "--no-overlay", "--end")
            works = partial(run, 0.5), baseline(letter, args.device), partial(run, 0.5 + length)
            shorts, repeated, longs = race(args.rounds, *works)
            ours = [
                (long - short) / (length * FPS) for short, long in zip(shorts, longs, strict=True)
            ]
            theirs = [each / BASELINES[letter][-1] for each in repeated]
            starts = [short - each * FPS / 2 for short, each in zip(shorts, ours, strict=True)]
            row(
                f"`{name}`",
                middle(ours, 1000),
                f"{letter}: {middle(theirs)}",
                ratio(theirs, ours),
                middle(starts),
            )
        if not args.random_weights:
            start_up(predict, args.rounds)


if __name__ == "__main__":
    main()
