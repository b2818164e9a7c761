"""Times the epochs of a default run, on scenes with simulated gaze.

The recipe is each model's own, with its augmentation and VAC, except that it never stops early. An
epoch includes its validation, and the first includes all that comes before it in `fit`.
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from common import heading, row

from salvit360_nb import load_model
from salvit360_nb.data.datasets import write_simulated_study
from salvit360_nb.training.learners import make_learner

EPOCHS = 5


def epoch_seconds(learn) -> list[float]:
    from fastai.callback.core import Callback

    marks = [time.perf_counter()]
    learn.fit(EPOCHS, cbs=Callback(after_epoch=lambda _: marks.append(time.perf_counter())))
    return [b - a for a, b in pairwise([marks[0], *marks[-EPOCHS:]])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    models = ["gaze", "salvit360", "salvit360-paper", "paver"]
    parser.add_argument("--models", nargs="*", default=models)
    parser.add_argument("--videos", type=int, default=3, help="of which one in five validates")
    parser.add_argument("--frames", type=int, default=32, help="of each, at the model's rate")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    heading("Model", "Clips", "First epoch, s", "Later", "Times as fast", "Run, s a clip and epoch")
    for name in args.models:
        with TemporaryDirectory() as scratch:
            model, folder = load_model(name), Path(scratch)
            write_simulated_study(folder, range(args.videos), args.frames / model.config.fps)
            learn = make_learner(model, folder, patience=None, device=args.device, progress=False)
            first, *later = times = epoch_seconds(learn)
        clips, usual = len(learn.dls.train.dataset), median(later)
        figures = f"{first:.1f}", f"{usual:.2f}", f"{first / usual:.1f}"
        row(f"`{name}`", str(clips), *figures, f"{sum(times) / EPOCHS / clips:.3f}")


if __name__ == "__main__":
    main()
