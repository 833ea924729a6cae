from importlib import import_module
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says which extra installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This feature needs '{module}'. Install it with "
            f'`pip install ".[{extra}]"` in a clone of torch_geometric_ndls.'
        ) from error
