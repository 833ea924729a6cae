"""Smooths one ``.npy`` file into another, a few columns at a time.

Finished columns go to part files in a folder beside the target, from which a killed
run resumes. No two ranks write to one file, so a network file system is safe. The
target appears last, by a rename.
"""

import json
import os
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from ..graph.features import read_matrix
from ..progress import progress_bar
from .dispatch import make_engine
from .memory import check_fits
from .ranks import Ranks
from .task import Ranges, Task, output_dtype
from .tiling import WIDTHS

PART_WIDTH = 16
ENTRIES_PER_WRITE = 2**20
BYTES_PER_NODE = 64  # The vectors beside the tiles, and temporaries that make them.
SCAN_BYTES = 2**25


def smooth_out_of_core(
    task: Task,
    source: Path,
    target: Path,
    memory_limit: int | None,
    device: torch.device | str | None,
    group: ProcessGroup | None,
    progress: bool | None,
) -> None:
    """Does a task with one output. Both files are mapped, never loaded."""
    ranks, folder = Ranks(group), target.with_name(f'{target.name}.partial')
    with ranks.together():
        check_target(target)
        x = read_matrix(open_npy(source), len(task.row_of), str(source))
        if x.numel() == 0:
            raise ValueError(f'{source} holds no values')
        budget = _budget(task, x, memory_limit)
        ranges, job = Ranges.scan(x, str(source)), task.describe(x)
    ranks.check_same(lambda: job)
    with ranks.together():
        if ranks.rank == 0:
            _claim(folder, job)

    dtype = torch.empty(0, dtype=output_dtype(x)).numpy().dtype
    firsts = range(0, x.size(1), PART_WIDTH)
    parts = {first: folder / f'columns-{first}.npy' for first in firsts}
    mine = firsts[ranks.rank :: ranks.size]
    missing = [first for first in mine if not parts[first].exists()]
    with (
        ranks.together(),
        progress_bar(
            progress if ranks.rank == 0 else False,
            desc='Smoothing',
            unit='tile',
            total=len(mine),
            initial=len(mine) - len(missing),
        ) as bar,
    ):
        engine = make_engine(task, x, device, budget)
        for first in missing:
            columns = slice(first, first + PART_WIDTH)
            with _new_npy(parts[first], x[:, columns].shape, dtype) as out:
                outs = [torch.from_numpy(out)]
                engine.run(x[:, columns], ranges[columns], outs, str(source))
            bar.update()
    with ranks.together():
        if ranks.rank == 0:
            _join(parts, folder / 'joined.npy', x.shape, dtype)
            check_target(target)
            os.replace(folder / 'joined.npy', target)
            shutil.rmtree(folder)


def open_npy(path: Path) -> Tensor:
    """Maps a ``.npy`` file of numbers. The tensor must not be written to."""
    try:
        array = np.lib.format.open_memmap(path, mode='r')
        with warnings.catch_warnings():
            warnings.filterwarnings('ignore', 'The given NumPy array is not writable')
            return torch.from_numpy(array)
    except (TypeError, ValueError) as error:
        raise ValueError(f'{path} is no complete .npy of numbers: {error}') from error


def check_target(target: Path) -> None:
    if target.exists():
        raise ValueError(f'{target} exists already; delete it, or choose another path')


def _budget(task: Task, x: Tensor, memory_limit: int | None) -> int | None:
    """What the limit leaves for tiles."""
    if memory_limit is None:
        return None
    adjacency, itemsize = task.adjacency, np.dtype(task.arithmetic(x.dtype)).itemsize
    fixed = adjacency.nbytes + BYTES_PER_NODE * adjacency.num_nodes + SCAN_BYTES
    if adjacency.weight is not None:
        fixed += adjacency.weight.nbytes  # Each of the two series may cast its own.
    least = 3 * WIDTHS[0] * itemsize * adjacency.num_nodes
    check_fits(fixed + least, memory_limit, 'Smoothing', 'raise the limit')
    return memory_limit - fixed


def _claim(folder: Path, job: Mapping[str, object]) -> None:
    """Starts a folder for the job's parts, or checks that it belongs to this job."""
    manifest = folder / 'job.json'
    if manifest.exists():
        earlier = json.loads(manifest.read_text())
        if keys := [key for key in job if earlier.get(key) != job[key]]:
            raise ValueError(
                f'{folder} holds an unfinished run that differs in its '
                f'{", ".join(keys)}; delete it to start again'
            )
        return
    if folder.exists() and (folder.is_file() or set(os.listdir(folder)) - {'job.tmp'}):
        raise ValueError(f'{folder} holds something else; choose another target')
    folder.mkdir(parents=True, exist_ok=True)
    with _new_file(manifest) as file:
        file.write(json.dumps(job).encode())


def _join(
    parts: Mapping[int, Path], path: Path, shape: tuple[int, ...], dtype: np.dtype
) -> None:
    step = max(ENTRIES_PER_WRITE // shape[1], 1)
    with _new_npy(path, shape, dtype) as out:
        for start in range(0, shape[0], step):
            rows = slice(start, start + step)
            for first, part in parts.items():  # One at a time: there may be thousands.
                out[rows, first : first + PART_WIDTH] = np.load(part, 'r')[rows]


@contextmanager
def _new_file(path: Path) -> Iterator[BinaryIO]:
    """A file that gets its name only once it is complete and on disk."""
    with open(path.with_suffix('.tmp'), 'w+b') as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


@contextmanager
def _new_npy(
    path: Path, shape: tuple[int, ...], dtype: np.dtype
) -> Iterator[np.memmap]:
    with _new_file(path) as file:
        array = np.lib.format.open_memmap(file.name, 'w+', dtype, tuple(shape))
        if hasattr(os, 'posix_fallocate'):
            # A full disk is then an OSError, not a bus error in a kernel.
            os.posix_fallocate(file.fileno(), 0, array.offset + array.nbytes)
        yield array
        array.flush()
