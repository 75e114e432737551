"""Start-up savings that are only safe when the command has its process to itself."""

import atexit
import gc
import sys
from typing import Any

_owned = False


def take_over() -> None:
    """Stops Python from searching the imports' long-lived objects for cycles again and again."""
    global _owned
    _owned = True
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)


def import_transformers_without_torch() -> None:
    """Saves over a second where torch is installed. The PyTorch fallback cannot run afterwards."""
    if not _owned or "torch" in sys.modules:
        return
    modules: dict[str, Any] = sys.modules
    modules["torch"] = None  # Python's mark of a module that cannot be imported.
    try:
        from transformers import AutoConfig, AutoTokenizer  # noqa: F401
    finally:
        del modules["torch"]
