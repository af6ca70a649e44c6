"""Optional dependencies, imported on first use."""

import functools
import importlib
from typing import Any

_EXTRA_OF = {
    "PIL": "vision", "cv2": "vision", "simplejpeg": "vision", "tokenizers": "text", "fsspec": "remote",
    "datasets": "huggingface", "transformers": "huggingface",
}  # fmt: skip


@functools.cache
def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        extra = _EXTRA_OF[module.partition(".")[0]]
        raise ImportError(f'this needs {module}: in a clone of pipeflow, run pip install ".[{extra}]"') from error
