"""Smooths one ``.npy`` file into another, a few columns at a time.

Finished columns go to part files in a folder beside the target, from which a killed
run resumes. No two ranks write to one file, so a network file system is safe. The
target appears last, by a rename.
"""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from ..graph.features import float_dtype, read_matrix, view_array
from ..kernels.memory import check_fits
from ..storage.atomic import new_file
from ..utils.progress import progress_bar
from ..utils.ranks import Ranks
from .dispatch import make_engine
from .ranges import Ranges
from .request import Request
from .sparse import Array
from .walk import WIDTHS

PART_WIDTH = 16
ENTRIES_PER_WRITE = 2**20
SCAN_BYTES = 2**24
UNFINISHED = '.ndls-unfinished'


def smooth_out_of_core(
    request: Request,
    source: Path,
    target: Path,
    memory_limit: int | None,
    device: torch.device,
    group: ProcessGroup | None,
    progress: bool | None,
) -> None:
    """Does a request with one output. Both files are mapped, never loaded."""
    ranks, folder = Ranks(group), target.with_name(f'{target.name}.partial')
    with ranks.together():
        check_target(target)
        values = open_npy(source)
        x = read_matrix(values, len(request.row_of), str(source))
        if x.numel() == 0:
            raise ValueError(f'{source} holds no values')
        budget = _budget(request, memory_limit)
        ranges, job = Ranges.scan(x, str(source)), request.describe(x)
    ranks.check_same(lambda: job)
    with ranks.together():
        if ranks.rank == 0:
            _claim(folder, job)

    result_type = float_dtype(x)
    dtype = torch.empty(0, dtype=result_type).numpy().dtype
    firsts = range(0, x.size(1), PART_WIDTH)
    parts = {first: folder / f'columns-{first}.npy' for first in firsts}
    joined = folder / 'joined.npy'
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
        engine = make_engine(request, result_type, device, budget)

        def smooth_part(columns: slice, out: Array) -> None:
            outs = [torch.from_numpy(out)]
            engine.run(x[:, columns], ranges[columns], outs, str(source))

        for first in missing:
            columns = slice(first, first + PART_WIDTH)
            shape = x[:, columns].shape
            _write_npy(parts[first], shape, dtype, partial(smooth_part, columns))
            bar.update()
    with ranks.together():
        if ranks.rank == 0:
            _write_npy(joined, values.shape, dtype, partial(_join, parts, progress))
            check_target(target)
            os.replace(joined, target)
            shutil.rmtree(folder)


def open_npy(path: Path) -> Tensor:
    """Maps a ``.npy`` file of numbers. The tensor must not be written to."""
    try:
        return view_array(np.lib.format.open_memmap(path, mode='r'))
    except (TypeError, ValueError) as error:
        raise ValueError(f'{path} is no complete .npy of numbers: {error}') from error


def check_target(target: Path) -> None:
    if target.exists():
        raise ValueError(f'{target} exists already; delete it, or choose another path')


def _budget(request: Request, memory_limit: int | None) -> int | None:
    """What the limit leaves for tiles."""
    if memory_limit is None:
        return None
    fixed = request.fixed_bytes + SCAN_BYTES
    least = 3 * WIDTHS[0] * 8 * request.adjacency.num_nodes  # Narrow float64 tiles.
    check_fits(fixed + least, memory_limit, 'Smoothing', 'raise the limit')
    return memory_limit - fixed


def _claim(folder: Path, job: Mapping[str, object]) -> None:
    """Starts a folder for the job's parts, or checks that it belongs to this job."""
    manifest, leftovers = folder / 'job.json', set(folder.glob(f'*{UNFINISHED}'))
    if manifest.exists():
        earlier = json.loads(manifest.read_text())
        if keys := [key for key in job if earlier.get(key) != job[key]]:
            raise ValueError(
                f'{folder} holds an unfinished run that differs in its '
                f'{", ".join(keys)}; delete it to start again'
            )
    elif folder.exists() and (folder.is_file() or set(folder.iterdir()) - leftovers):
        raise ValueError(f'{folder} holds something else; choose another target')
    else:
        folder.mkdir(parents=True, exist_ok=True)
        with _new_file(manifest) as file:
            file.write(json.dumps(job).encode())
    for path in leftovers:
        path.unlink()


def _join(parts: Mapping[int, Path], progress: bool | None, array: Array) -> None:
    with progress_bar(progress, desc='Joining', unit='row', total=len(array)) as bar:
        out = array.reshape(len(array), -1)
        step = max(ENTRIES_PER_WRITE // out.shape[1], 1)
        for start in range(0, len(out), step):
            rows = slice(start, start + step)
            for first, part in parts.items():  # One at a time: there may be thousands.
                out[rows, first : first + PART_WIDTH] = np.load(part, 'r')[rows]
            bar.update(len(out[rows]))


def _new_file(path: Path) -> AbstractContextManager[BinaryIO]:
    """Until it is complete its name is unique, in case an earlier run still writes."""
    return new_file(path, path.with_name(f'{uuid.uuid4()}{UNFINISHED}'))


def _write_npy(
    path: Path, shape: tuple[int, ...], dtype: np.dtype, fill: Callable[[Array], None]
) -> None:
    with _new_file(path) as file:
        array = np.lib.format.open_memmap(file.name, 'w+', dtype, tuple(shape))
        if hasattr(os, 'posix_fallocate'):
            # A full disk is then an OSError, not a bus error in a kernel.
            os.posix_fallocate(file.fileno(), 0, array.offset + array.nbytes)
        fill(array)
        array.flush()
        del array  # Windows refuses to rename a mapped file.
