"""How far a SalViT360 checkpoint's maps depend on its view set, on a data set's test videos.

Disagreement is 1 - CC between the maps from its own views and those from each of VAC's four
augmented sets, averaged over frames and then over videos.
"""

import argparse
from statistics import fmean

import torch

from salvit360_nb import Predictor, load_model
from salvit360_nb.data.datasets import open_dataset
from salvit360_nb.data.recordings import Recording
from salvit360_nb.inference.predictor import Settings
from salvit360_nb.metrics import cc
from salvit360_nb.salvit.losses import augmented_views

KINDS = ("ten", "shift", "wider", "count")


def disagreement(first: Predictor, second: Predictor, recording: Recording) -> float:
    settings = Settings(first.model.config.fps, overlay=False)
    streams = (predictor.moments(recording.video, settings) for predictor in (first, second))
    scores = [cc(a.saliency, b.saliency) for a, b in zip(*streams, strict=True)]
    return 1 - torch.stack(scores).mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a data set's folder, or synthetic")
    parser.add_argument("checkpoints", nargs="+")
    args = parser.parse_args()
    recordings = open_dataset(args.data).held_out()

    print("| Checkpoint |", " | ".join(KINDS), "|\n| --- |" + " --- |" * len(KINDS))
    for folder in args.checkpoints:
        own, cells = Predictor(folder), []
        for kind in KINDS:
            other = Predictor(
                load_model(folder, views=augmented_views(own.model.config.views, kind))
            )
            cells.append(f"{fmean(disagreement(own, other, r) for r in recordings):.3f}")
        print(f"| {folder} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
