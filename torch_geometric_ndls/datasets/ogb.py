"""The Open Graph Benchmark's node classification graphs, as PyG objects."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

from .download import download
from .ogb_raw import OGBInfo, convert, import_ogb, read_info

# The version changes with the folder's layout.
CACHE = 'processed_ndls_v1'


def load_ogb(
    name: str, root: str | os.PathLike[str], *, out_of_core: bool = False
) -> Data | HeteroData:
    """Loads a graph of the `Open Graph Benchmark <https://ogb.stanford.edu>`_.

    The graph has ``x``, int64 ``y`` of shape ``[N]`` (-1 where unlabelled), the
    official split as ``train_mask``, ``val_mask`` and ``test_mask``, and ``year``
    (ogbn-products has none). In ogbn-mag they are on ``data['paper']``. The edges
    are as OGB gives them: both ways in ogbn-products, one way in the others.

    The first call downloads what ``root`` lacks and converts it to ``.npy`` files
    and tensors, in a folder of their own beside ``raw``. Unlike OGB's loader, it
    never prompts, checks for a newer ``ogb``, unpickles objects or deletes your
    files. It needs the ``ogb`` extra.

    Args:
        name: ``'ogbn-arxiv'``, ``'ogbn-products'``, ``'ogbn-papers100M'`` or
            ``'ogbn-mag'``.
        root: The folder of all OGB data sets, as given to OGB's own loader.
        out_of_core: If set, ``x_path``, the path of a memory-mappable ``.npy``
            file, replaces ``x``, and the ``edge_index`` of a ``Data`` is mapped
            copy-on-write from disk. The features of ogbn-papers100M then never
            enter memory, not even in the first call.

    Returns:
        A :class:`~torch_geometric.data.HeteroData` for ogbn-mag, otherwise a
        :class:`~torch_geometric.data.Data`.

    Raises:
        ValueError: If the name is unknown, or the data set's folder is incomplete
            or from another release.

    Example:
        >>> # Needs a download of 80 MB.
        >>> from torch_geometric_ndls.datasets import load_ogb
        >>> load_ogb('ogbn-arxiv', 'data').x.shape
        torch.Size([169343, 128])
    """
    info = read_info(name)
    folder = Path(root).expanduser().absolute() / name.replace('-', '_')
    if (preferred := folder.with_name(f'{folder.name}_pyg')).exists():
        folder = preferred  # As in OGB's loader.

    cache = folder / CACHE
    if not cache.exists():
        # OGB's loader leaves empty folders behind when its download fails.
        if all(path.is_dir() and not path.is_symlink() for path in folder.rglob('*')):
            _fetch(info, folder)
        _check_folder(info, folder)
        with TemporaryDirectory(prefix='partial_', dir=folder) as scratch:
            partial = Path(scratch, CACHE)
            partial.mkdir()
            convert(info, folder, partial)
            try:
                partial.rename(cache)
            except OSError:
                if not cache.exists():  # Otherwise another process was faster.
                    raise
    return _load(info, cache, out_of_core)


def ogb_evaluator(name: str) -> Any:
    """Returns OGB's ``Evaluator`` for a data set, without its online version check.

    Args:
        name: As in :func:`load_ogb`.

    Example:
        >>> import torch
        >>> from torch_geometric_ndls.datasets import ogb_evaluator
        >>> y = torch.tensor([[0], [1]])
        >>> ogb_evaluator('ogbn-arxiv').eval({'y_true': y, 'y_pred': y})
        {'acc': 1.0}
    """
    return import_ogb('ogb.nodeproppred').Evaluator(read_info(name).name)


def _fetch(info: OGBInfo, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix='partial_', dir=folder.parent) as scratch:
        archive = folder.with_name(info.url.rpartition('/')[2])
        if not archive.exists():
            archive = Path(scratch, archive.name)
            download(info.url, archive)
        with ZipFile(archive) as files:
            files.extractall(scratch)
        shutil.copytree(
            Path(scratch, info.download_name),
            folder,
            copy_function=shutil.move,
            dirs_exist_ok=True,
        )


def _check_folder(info: OGBInfo, folder: Path) -> None:
    advice = f'Move the folder away to download {info.name} again.'
    releases = sorted(path.name for path in folder.glob('RELEASE_v*.txt'))
    if releases and info.release not in releases:
        raise ValueError(f'{folder} has {releases[-1]}, not {info.release}. {advice}')
    if missing := [file for file in info.files if not (folder / file).is_file()]:
        raise ValueError(f'{folder} lacks {", ".join(missing)}. {advice}')


def _load(info: OGBInfo, cache: Path, out_of_core: bool) -> Data | HeteroData:
    saved = torch.load(cache / 'graph.pt', weights_only=True)
    data: Data | HeteroData
    if info.is_hetero:
        data = HeteroData.from_dict(saved)
        store = data['paper']
    else:
        data = store = Data.from_dict(saved)
        edges = np.load(cache / 'edge_index.npy', 'c' if out_of_core else None)
        edge_index = torch.from_numpy(edges)
        data.edge_index = edge_index if out_of_core else edge_index.contiguous()

    if out_of_core:
        store.x_path = str(cache / 'x.npy')
    else:
        store.x = torch.from_numpy(np.load(cache / 'x.npy')).contiguous()
    return data
