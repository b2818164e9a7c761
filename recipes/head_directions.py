"""Fits the four numbers of `--target head`, and prints them for `HeadConfig`."""

import argparse

import torch
from scipy.optimize import minimize

from salvit360_nb import Predictor
from salvit360_nb.data.datasets import open_dataset
from salvit360_nb.inference.predictor import Settings
from salvit360_nb.metrics import cc
from salvit360_nb.priors import EquatorConfig, HeadConfig, equator_band, head_maps


def config_at(point) -> HeadConfig:
    power, sigma, centre, scale = (round(float(x), 2) for x in point)
    return HeadConfig(power, sigma, EquatorConfig(centre, scale))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stills", help="panoramas in images/, and maps of head directions in maps/")
    recordings, predictor = open_dataset(parser.parse_args().stills).recordings, Predictor()
    settings = Settings(prior=False, overlay=False)
    eyes = torch.stack(
        [m.saliency for r in recordings for m in predictor.moments(r.video, settings)]
    )
    truth = torch.stack([recording.truth(0).saliency for recording in recordings])

    def loss(point) -> float:
        return -cc(head_maps(eyes, config=config_at(point)), truth).mean().item()

    bounds = [(0.1, 2), (1, 40), (-15, 15), (5, 60)]
    best = minimize(loss, [0.6, 10, -3, 17], method="Nelder-Mead", bounds=bounds, tol=0.05)
    band = cc(equator_band(truth.shape[1:]), truth).mean()
    print(f"{config_at(best.x)} scores CC {-best.fun:.3f} on these, and the band {band:.3f}")


if __name__ == "__main__":
    main()
