"""Predicts where people look in 360° video.

This is the one file of the package that is not exported from a notebook. It imports each public
name on first use, so that `salvit360 --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0.dev0"
__all__ = [
    "Predictor",
    "evaluate",
    "explore",
    "load_model",
    "load_result",
    "predict",
    "quality",
    "reframe",
    "train",
]

if TYPE_CHECKING:
    from .apps.quality.report import quality
    from .apps.reframing.run import reframe
    from .checkpoints import load_model
    from .evaluation.report import evaluate
    from .inference.predictor import Predictor, predict
    from .inference.results import load_result
    from .training.run import train
    from .viz.widgets.explore import explore

_HOMES = {
    "Predictor": "inference.predictor",
    "evaluate": "evaluation.report",
    "explore": "viz.widgets.explore",
    "load_model": "checkpoints",
    "load_result": "inference.results",
    "predict": "inference.predictor",
    "quality": "apps.quality.report",
    "reframe": "apps.reframing.run",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
