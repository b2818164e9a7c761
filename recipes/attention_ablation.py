"""Tests SalViT360's claims on people: its attention schemes, and VAC on and off.

Each variant is the compact network alone, with no memory, trained as `gaze_heads.py` trains it and
scored on the films of each fold that it did not see. Give it the same folder, to share that work.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from statistics import fmean

import torch
from corpus import FOLDS, SAME_FOOTAGE, Corpus, arguments
from networks import SALVIT, Network
from scipy.stats import sem, t

from salvit360_nb import Predictor, load_model
from salvit360_nb.data.films import screen_scores
from salvit360_nb.inference.parallel import in_order

VARIANTS = {
    "VSTA, with VAC": SALVIT,
    "VSTA, without": replace(SALVIT, name="no-vac", recipe=SALVIT.recipe | {"vac": "none"}),
    **{
        f"{scheme.title()} attention, with VAC": replace(
            SALVIT, name=scheme, config=replace(SALVIT.config, attention=scheme)
        )
        for scheme in ("spatial", "joint")
    },
}


def cross_validate(networks: list[Network], corpus: Corpus) -> torch.Tensor:
    """The CC [pieces of footage, networks] of each network on each piece that it did not see."""
    by_film = defaultdict(list)
    for fold in FOLDS:
        runs = [network.on_films(corpus, fold) for network in networks]
        models = [Predictor(load_model(run, sigma_deg=6.0)).model for run in runs]

        def score(frames, models=models):
            heads = [model.start_video(prior=False) for model in models]
            encoded = (models[0].encode(frame.picture[None]) for frame in frames)
            maps = (torch.cat([head(features) for head in heads]) for features in encoded)
            return [pair for pairs in map(screen_scores, maps, frames) for pair in pairs]

        for pairs in in_order(score, corpus.walls(fold), torch.get_num_threads()):
            for film, scores in pairs:
                by_film[film.name].append(scores)
    by_footage = defaultdict(list)
    for name, scores in by_film.items():
        by_footage[SAME_FOOTAGE.get(name, name)].append(torch.stack(scores).mean(0))
    return torch.stack([torch.stack(films).mean(0) for films in by_footage.values()])


def with_interval(values: torch.Tensor, sign: str = "") -> str:
    half = t.ppf(0.975, len(values) - 1) * sem(values.numpy())
    return f"{fmean(values.tolist()):{sign}.3f} ± {half:.3f}"


def main() -> None:
    args = arguments(argparse.ArgumentParser(description=__doc__)).parse_args()
    corpus = Corpus(args.photographs, args.films, args.out / "work", args.share)
    scores = cross_validate(list(VARIANTS.values()), corpus)
    print("| Variant | CC (95%) | Against the first (95%) |\n| --- | --- | --- |")
    for name, own in zip(VARIANTS, scores.T, strict=True):
        print(f"| {name} | {with_interval(own)} | {with_interval(own - scores[:, 0], '+')} |")


if __name__ == "__main__":
    main()
