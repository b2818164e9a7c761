"""The networks that ship, and the two stages of their training."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from corpus import Corpus

from salvit360_nb import train
from salvit360_nb.checkpoints import save_model
from salvit360_nb.data.recordings import DataSet
from salvit360_nb.gaze.model import GazeConfig, GazeModel
from salvit360_nb.geometry.tangent import ViewSet
from salvit360_nb.salvit.model import SalViT360, SalViTConfig


@dataclass(frozen=True)
class Network:
    name: str
    kind: type
    config: Any  # in training, which is without what the memory adds
    stills: tuple[int, int]  # collages of photographs in each stage
    recipe: dict[str, Any]  # of the first stage
    fine_lr: float  # of the second, which is one epoch

    def _train(self, corpus: Corpus, data: DataSet, run: Path, start: Path, **more: Any) -> Path:
        cache = {"cache": corpus.work / "features", "cache_gb": 30}
        options = self.recipe | cache | {"patience": None, "progress": False} | more
        print(f"training {run.name}", flush=True)
        return train(data, run, start, resume=True, **options)

    def on_photographs(self, corpus: Corpus) -> Path:
        if not (run := corpus.work / f"{self.name}-photographs").joinpath("config.json").exists():
            torch.manual_seed(0)
            start = save_model(self.kind(self.config), corpus.work / "random", overwrite=True)
            self._train(corpus, corpus.mixed(self.stills[0], []), run, start)
        return run

    def on_films(self, corpus: Corpus, held_out: int | None) -> Path:
        run = corpus.work / f"{self.name}-films-without-{held_out}"
        if not (run / "config.json").exists():
            videos = [video for fold, video in corpus.videos if fold != held_out]
            data, start = corpus.mixed(self.stills[1], videos), self.on_photographs(corpus)
            self._train(corpus, data, run, start, epochs=1, lr=self.fine_lr)
        return run


BARE = {
    "beta": 0.0,
    "gamma": 0.0,
    "motion": 0.0,
    "sharpness": 1.0,
    "focus": 1.0,
    "halo": 0.0,
    "span": 1,
}
GAZE = Network(
    "gaze",
    GazeModel,
    GazeConfig(sigma_deg=3.0, dropout=0.1, **BARE),
    stills=(3000, 900),
    recipe={"epochs": 4, "batch_size": 8, "lr": 2.5e-3, "lr_decay": 0.45, "weight_decay": 0.3},
    fine_lr=1.5e-4,
)
SALVIT = Network(
    "salvit360",
    SalViT360,
    SalViTConfig(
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
    ),
    stills=(1400, 240),
    recipe={"epochs": 3, "batch_size": 4, "lr": 1e-3, "lr_decay": 0.4, "weight_decay": 0.05},
    fine_lr=1.5e-4,
)
