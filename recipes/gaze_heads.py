"""Trains the heads that ship as `gaze` and `salvit360`, and scores them by cross-validation.

Each head learns from collages of photographs. Its memory's numbers are then fitted to films, and it
is fine-tuned on both. Those two steps run once on all the films, for the head that ships, and once
without each fold, for the score. A run that was stopped continues when it is started again.
"""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean

import torch
from corpus import FOLDS, Corpus, arguments
from networks import GAZE, SALVIT, Network

from salvit360_nb import Predictor, load_model
from salvit360_nb.checkpoints import save_model
from salvit360_nb.memory import MemoryConfig
from salvit360_nb.training.fitting import RANGES, fit_memory, watch

SIGMA_DEG, HORIZON = 6.0, 0.6
# A film cannot say how subjects on different screens compete. These limits on `gaze` keep a still
# face from beating an animal that has just stopped walking.
MEMORIES = {
    GAZE.name: (MemoryConfig(gamma=1.0, span=4), {"beta": (1.3, 1.8), "sharpness": (1.1, 1.3)}),
    SALVIT.name: (MemoryConfig(), {}),
}
# Set after the fit, which would let the heat trail a subject by more than a sixteenth of a second,
# and cannot tell what contrast with a whole scene is worth.
HELD = {GAZE.name: {"fade": 4.0}, SALVIT.name: {"fade": 4.0, "steady": 0.15, "gamma": 1.0}}


def settings(network: Network, memory: MemoryConfig) -> dict[str, object]:
    """What changes between training a network on collages and using it."""
    numbers = asdict(memory) if network is GAZE else {"memory": memory}
    return {"sigma_deg": SIGMA_DEG, "horizon": HORIZON, **numbers}


def rebuild(network: Network, corpus: Corpus, out: Path) -> None:
    start, (memory, limits) = network.on_photographs(corpus), MEMORIES[network.name]
    model = Predictor(load_model(start, **settings(network, memory))).model
    watched = watch(model, [video for fold in FOLDS for video in corpus.walls(fold)])
    held_out = [*FOLDS, None]
    groups = map(corpus.films_without, held_out)
    fitted = fit_memory(watched, memory, SIGMA_DEG, groups, RANGES | limits)

    scores = {}
    for fold, best in zip(held_out, fitted, strict=True):
        run, memory = network.on_films(corpus, fold), replace(best, **HELD[network.name])
        model = load_model(run, **settings(network, memory))
        model.trained_on = frozenset()  # the collages are gone, so nobody can score on them
        notes = {"photographs": start, "films": run}
        notes = {k: json.loads((f / "config.json").read_text())["notes"] for k, f in notes.items()}
        name = network.name if fold is None else f"{network.name}-without-fold-{fold}"
        save_model(model, out / name, notes, torch.float16, overwrite=True)
        print(name, {k: getattr(memory, k) for k in RANGES}, flush=True)
        if fold is not None:
            unseen = watch(Predictor(out / name).model, corpus.walls(fold))
            found = unseen.scores(memory, SIGMA_DEG)
            scores |= {film.name: {"fold": fold, "cc": cc} for film, cc in found.items()}
    (out / f"{network.name}-scores.json").write_text(json.dumps(scores, indent=1))
    print(f"{network.name}: cross-validated CC {fmean(s['cc'] for s in scores.values()):.3f}")


def main() -> None:
    parser = arguments(argparse.ArgumentParser(description=__doc__))
    parser.add_argument("--only", choices=[GAZE.name, SALVIT.name])
    args = parser.parse_args()
    corpus = Corpus(args.photographs, args.films, args.out / "work", args.share)
    for network in (GAZE, SALVIT):
        if args.only in (None, network.name):
            rebuild(network, corpus, args.out)


if __name__ == "__main__":
    main()
