"""Writes a file so that no reader, and no crash, ever finds half of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def new_file(path: Path, partial: Path | None = None) -> Iterator[BinaryIO]:
    """An open file that gets its name only once it is complete and on disk.

    Until then it is ``partial``, by default the name with ``.partial`` appended.
    """
    partial = partial or Path(f'{path}.partial')
    try:
        with open(partial, 'w+b') as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with suppress(OSError):  # Windows does not delete a file that is still mapped.
            partial.unlink()
