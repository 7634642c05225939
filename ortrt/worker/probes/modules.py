"""Imports what the user's program imports, as that decides which libraries are loaded."""

from __future__ import annotations

import gc
import importlib

from . import serve, stacks


def load(names: list[str]) -> list[str | None]:
    """Import modules in order, and return their versions."""
    serve.phase("import")
    stacks.print_native_on_faults()
    gc.disable()  # imports make many objects and no garbage
    try:
        versions = [getattr(importlib.import_module(name), "__version__", None) for name in names]
    finally:
        gc.freeze()  # or every collection walks them, and so does the exit
        gc.enable()
    return [version and str(version) for version in versions]
