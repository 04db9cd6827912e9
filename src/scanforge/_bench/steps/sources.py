"""The examples' modules, with `sf.scan` or with a loop in its place."""

from __future__ import annotations

import importlib.machinery
import importlib.util
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import scanforge

_PACKAGE = Path(scanforge.__file__).parent
# Where a wheel holds the files, and where a checkout does.
_FOLDERS = [str(_PACKAGE / "_bench" / "examples"), str(_PACKAGE.parents[1] / "examples" / "steps")]


def example(name: str, **replacements: Callable[..., Any]) -> Any:
    """A new copy of the module, to which these functions of scanforge are others."""
    spec = importlib.machinery.PathFinder.find_spec(name, _FOLDERS)
    assert spec and spec.loader, name
    module: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if replacements:
        module.sf = SimpleNamespace(math=scanforge.math, **replacements)
    return module
