"""What the shipped heads learn from: photographs and films with gaze, put on the sphere."""

import argparse
import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch

from salvit360_nb.data.collages import read_photographs, write_collages
from salvit360_nb.data.films import Film, Labelled, film_collage, read_films, record, wall
from salvit360_nb.data.published import find_files
from salvit360_nb.data.recordings import DataSet, Recording
from salvit360_nb.inference.parallel import in_order

# A study gives every picture the same attention. Side by side, people draw more than scenery.
WEIGHTS = {"osie": 1.5, "eyecrowd": 2.0, "scene": 0.6, "mit1003": 1.2}
SAME_FOOTAGE = {"RaceHorsesD": "RaceHorsesC", "BasketballDrillText": "BasketballDrill"}
FOLDS = range(4)
COLLAGES, FILM_COLLAGES = 3000, 40  # the second for each fold, of six frames each


def arguments(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    sets = f"holds the folders {', '.join(WEIGHTS)}, at any depth"
    parser.add_argument("photographs", type=Path, metavar="PHOTOGRAPHS", help=sets)
    parser.add_argument("films", type=Path, metavar="FILMS", help="holds NAME.mp4 and NAME.csv")
    parser.add_argument("-o", "--out", type=Path, required=True, help="gets a folder for each head")
    parser.add_argument("--share", type=float, default=1, help="of the collages, for a quick trial")
    return parser


class Corpus:
    """No collage or wall mixes folds, so that all folds can share their encoded frames."""

    def __init__(self, photographs: Path, films: Path, work: Path, share: float) -> None:
        self.work, self.share, self.films = work, share, read_films(films)
        self.sets = {t.parent.name: t.parent for t in find_files(photographs, "fixations.mat")}
        if missing := WEIGHTS.keys() - self.sets.keys():
            raise SystemExit(f"{photographs}: lacks {', '.join(sorted(missing))}")
        footage = [SAME_FOOTAGE.get(film.name, film.name) for film in self.films]
        numbers = [sorted(set(footage)).index(name) % len(FOLDS) for name in footage]
        self.fold = dict(zip(self.films, numbers, strict=True))

    def films_of(self, fold: int) -> list[Film]:
        return [film for film in self.films if self.fold[film] == fold]

    def films_without(self, fold: int | None) -> list[Film]:
        return [film for film in self.films if self.fold[film] != fold]

    def walls(self, fold: int) -> list[list[Labelled]]:
        films = sorted(self.films_of(fold), key=lambda film: -film.file.duration)
        return [wall(films[k : k + 3]) for k in range(0, len(films), 3)]

    @cached_property
    def stills(self) -> DataSet:
        photographs = [
            replace(photograph, appeal=weight * photograph.appeal)
            for name, weight in WEIGHTS.items()
            for photograph in read_photographs(self.sets[name])
        ]
        return write_collages(photographs, self.work / "collages", math.ceil(self.share * COLLAGES))

    @cached_property
    def videos(self) -> list[tuple[int, Recording]]:
        def write(seed: int) -> tuple[int, Recording]:
            fold = seed // 4 % len(FOLDS)
            collage = film_collage(self.films_of(fold), seed, frames=6)
            return fold, record(collage, self.work / "collages" / f"films-{seed}.mp4", every=2)

        (self.work / "collages").mkdir(parents=True, exist_ok=True)
        count = max(round(self.share * FILM_COLLAGES), 4) * len(FOLDS)
        return list(in_order(write, range(count), torch.get_num_threads()))

    def mixed(self, stills: int, videos: list[Recording]) -> DataSet:
        """Some collages of photographs, those that validate, and these videos."""
        training, validation = self.stills.train_valid()
        chosen = [*training[: math.ceil(self.share * stills)], *validation[:60], *videos]
        name = "collages of photographs" + " and films" * bool(videos)
        return DataSet(name, chosen, self.stills.recipe)
