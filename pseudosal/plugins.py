"""Detectors, networks and data set formats: each is one module, discovered by its name."""

import pkgutil
from importlib import import_module
from pathlib import Path
from types import ModuleType

PACKAGE = Path(__file__).resolve().parent
PRETRAINED_DIRECTORY = PACKAGE / "pretrained"
DETECTORS, NETWORKS, FORMATS = "kernels.detectors", "models.networks", "storage.formats"


def list_plugins(package: str) -> list[str]:
    """Return the sorted module names in `package`, such as `DETECTORS`, without importing them."""
    return [module.name for module in pkgutil.iter_modules([PACKAGE / package.replace(".", "/")])]


def load_plugin(package: str, name: str) -> ModuleType:
    """Import one module of `package`. Raises `ValueError` for an unknown `name`."""
    if name not in (names := list_plugins(package)):
        raise ValueError(f"expected one of {', '.join(names)}, not {name!r}")
    return import_module(f"pseudosal.{package}.{name}")
