"""Times a training epoch on cached features against the paper's procedure of encoding every clip.

Both are our own Learner, with VAC where the model has it, on clips with simulated gaze. The paper's
procedure has no cache and runs in float32.
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from common import heading, middle, race, ratio, row, seconds

from salvit360_nb import load_model
from salvit360_nb.data.datasets import open_dataset, write_simulated_study
from salvit360_nb.training.clips import FeatureCache
from salvit360_nb.training.learners import make_learner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="*", default=["salvit360-paper", "salvit360", "gaze", "paver"]
    )
    parser.add_argument("--seconds", type=float, default=1, help="of video to train on")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    heading(
        "Model", "Cached, s a clip", "First epoch", "Encoding every clip", "Times as fast (range)"
    )
    with TemporaryDirectory() as scratch:
        write_simulated_study(Path(scratch), range(1), args.seconds)
        data, options = open_dataset(scratch), {"turns": 1, "mirror": False, "patience": None}
        for name in args.models:
            learner = partial(
                make_learner, data=data, device=args.device, progress=False, **options
            )
            cached = learner(load_model(name))
            plain = learner(load_model(name), cache=FeatureCache(gigabytes=0), precision="fp32")
            first, each = seconds(partial(cached.fit, 1)), 1 / len(cached.dls.train.dataset)
            ours, theirs = race(args.rounds, partial(cached.fit, 1), partial(plain.fit, 1))
            row(
                f"`{name}`",
                *(middle(t, each) for t in (ours, [first], theirs)),
                ratio(theirs, ours),
            )


if __name__ == "__main__":
    main()
