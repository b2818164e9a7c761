"""Trains the head that ships as `paver`. docs/models.md names the clips and their sources.

python recipes/paver_head.py CLIPS OUT
"""

import argparse
from pathlib import Path

import torch

from salvit360_nb.checkpoints import save_model
from salvit360_nb.data.recordings import DataSet, Recording
from salvit360_nb.paver.model import Paver
from salvit360_nb.training.learners import make_learner

TRAIN = ["congo.mp4", "testRoom1_1080Stereo.mp4", "testRoom1_1920Mono.mp4"]
UNSEEN = "pano.webm"
EPOCHS, SEED = 5, 0
LR = 2e-5  # 270 steps at this rate move the weights about as far as 27,000 at the paper's


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="the folder that holds the four clips")
    parser.add_argument("out", type=Path, help="the checkpoint folder to write")
    args = parser.parse_args()

    torch.manual_seed(SEED)
    splits = dict.fromkeys(TRAIN, "train") | {UNSEEN: "valid"}
    data = DataSet(
        "clips", [Recording(name, args.clips / name, part) for name, part in splits.items()]
    )
    model = Paver()
    learn = make_learner(model, data, lr=LR, precision="fp32")
    learn.fit(EPOCHS)

    rows = [row | {"loss": row["valid_loss"]} for row in learn.keep_best.history]
    names = ["loss", "temporal", "spatial", "global", "spread"]
    notes = {
        "trained_on": TRAIN,
        "labels": "none",
        "unseen": UNSEEN,
        "windows": len(learn.dls.train.dataset),
        "epochs": EPOCHS,
        "lr": LR,
        "seed": SEED,
        "unseen_by_epoch": {name: [float(f"{row[name]:.4g}") for row in rows] for name in names},
    }
    save_model(model, args.out, notes, dtype=torch.float16)


if __name__ == "__main__":
    main()
