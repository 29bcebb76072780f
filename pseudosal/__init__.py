"""Salient-object masks from unlabelled images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pseudosal.api.dataset import LabelDataset
    from pseudosal.errors import PseudosalError
    from pseudosal.inference.predictor import predict
    from pseudosal.kernels.detectors import detect
    from pseudosal.kernels.fusion import fuse

__all__ = ["LabelDataset", "PseudosalError", "detect", "fuse", "predict"]

_MODULES = {
    "LabelDataset": "api.dataset",
    "PseudosalError": "errors",
    "detect": "kernels.detectors",
    "fuse": "kernels.fusion",
    "predict": "inference.predictor",
}


def __getattr__(name: str) -> Any:
    """Import `name` lazily, so `detect` does not load PyTorch, nor `--help` Numba."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
