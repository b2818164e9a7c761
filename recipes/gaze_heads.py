"""Trains the heads that ship as `gaze` and `salvit360`, from three public sets of photographs.

FLAT_GAZE holds the folders osie, eyecrowd and scene, each with stimuli/ and fixations.mat. A run
that was stopped continues when it is started again.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from salvit360_nb import load_model, train
from salvit360_nb.checkpoints import save_model
from salvit360_nb.data.collages import Photograph, read_photographs, write_collages
from salvit360_nb.gaze.model import GazeConfig, GazeModel
from salvit360_nb.geometry.tangent import ViewSet
from salvit360_nb.salvit.model import SalViT360, SalViTConfig

# A study gives every picture the same attention. Side by side, people draw more than scenery.
WEIGHTS = {"osie": 1.5, "eyecrowd": 2.0, "scene": 0.6}


class Head(NamedTuple):
    model: type
    config: Any  # in training
    shipped: dict[str, Any]  # changes to it afterwards, for what collages cannot teach
    collages: int
    frames: int  # of those collages that move
    recipe: dict[str, Any]


COMPACT = SalViTConfig(
    backbone=GazeConfig.backbone,
    layers=(4, 6, 9),
    views=ViewSet(((55, 3), (0, 6), (-55, 3)), fov_deg=100),
    side=126,
    dim=128,
    depth=2,
    num_heads=4,
    window=4,
    dropout=0.1,
    fps=8.0,
    tent=True,
    by_area=True,
    second_set="shift",
    sigma_deg=3.0,
    horizon=GazeConfig.horizon,
)
SCHEDULE = {"weight_decay": 0.05, "patience": None}
HEADS = {
    "gaze": Head(
        GazeModel,
        GazeConfig(sigma_deg=3.0, beta=0.0, gamma=0.0),
        {name: getattr(GazeConfig, name) for name in ("sigma_deg", "beta", "gamma", "horizon")},
        collages=3000,
        frames=1,
        recipe={"epochs": 6, "batch_size": 8, "lr": 1.5e-3, "lr_decay": 0.55, **SCHEDULE},
    ),
    "salvit360": Head(
        SalViT360,
        COMPACT,
        {"sigma_deg": 6.0, "horizon": GazeConfig.horizon},
        collages=1200,
        frames=COMPACT.window,
        recipe={"epochs": 5, "batch_size": 4, "lr": 1e-3, "lr_decay": 0.5, **SCHEDULE},
    ),
}


def photographs(folder: Path) -> list[Photograph]:
    return [
        replace(photograph, appeal=weight * photograph.appeal)
        for name, weight in WEIGHTS.items()
        for photograph in read_photographs(folder / name)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flat_gaze", type=Path, metavar="FLAT_GAZE")
    parser.add_argument("-o", "--out", type=Path, required=True, help="gets a folder for each head")
    parser.add_argument("--only", choices=HEADS)
    parser.add_argument("--collages", type=int, help="fewer, for a quick trial")
    parser.add_argument("--cache", type=Path, help="keep encoded features here between runs")
    args = parser.parse_args()

    labelled = photographs(args.flat_gaze)
    for name in [args.only] if args.only else HEADS:
        head, run = HEADS[name], args.out / f"{name}-run"
        with TemporaryDirectory() as scratch:
            count = args.collages or head.collages
            data = write_collages(labelled, Path(scratch), count, head.frames, head.config.fps)
            torch.manual_seed(0)
            start = save_model(head.model(head.config), Path(scratch, "random weights"))
            train(data, run, start, resume=True, cache=args.cache, **head.recipe)
        model = load_model(run, **head.shipped)
        model.trained_on = frozenset()  # the collages are gone, so nobody can score on them
        notes = json.loads((run / "config.json").read_text())["notes"]
        print(save_model(model, args.out / name, notes, torch.float16, overwrite=True))


if __name__ == "__main__":
    main()
