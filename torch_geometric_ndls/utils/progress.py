from typing import Any

from tqdm.auto import tqdm


def progress_bar(show: bool | None, **kwargs: Any) -> Any:
    """A `tqdm` bar. With `show=None` it draws only on a terminal or notebook."""
    return tqdm(disable=None if show is None else not show, **kwargs)
