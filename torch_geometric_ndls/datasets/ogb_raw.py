"""Converts OGB's raw folders with the readers of the ``ogb`` package.

Its data set classes are of no use here: they prompt, delete folders, and cache
whole graphs as pickles.
"""

import csv
import io
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from zipfile import ZipFile

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import index_to_mask

from ..utils.extras import import_extra

NAMES = ('ogbn-arxiv', 'ogbn-mag', 'ogbn-papers100M', 'ogbn-products')
MASKS = {'train_mask': 'train', 'val_mask': 'valid', 'test_mask': 'test'}


@dataclass(frozen=True)
class OGBInfo:
    """What the ``ogb`` package records about a data set."""

    name: str
    url: str
    download_name: str
    release: str
    split: str
    is_hetero: bool
    is_binary: bool
    has_years: bool
    add_inverse_edge: bool

    @property
    def split_files(self) -> dict[str, str]:
        """The file behind each mask, relative to the data set's folder."""
        folder = f'split/{self.split}' + ('/paper' if self.is_hetero else '')
        return {mask: f'{folder}/{part}.csv.gz' for mask, part in MASKS.items()}

    @property
    def files(self) -> list[str]:
        """The files that a complete folder has, but for ogbn-mag's relations."""
        if self.is_binary:
            return ['raw/data.npz', 'raw/node-label.npz', *self.split_files.values()]
        if self.is_hetero:
            tables = ['num-node-dict', 'triplet-type-list', 'nodetype-has-label']
            tables += ['node-feat/paper/node-feat', 'node-feat/paper/node_year']
            tables += ['node-label/paper/node-label']
        else:
            tables = ['num-node-list', 'num-edge-list', 'edge', 'node-feat']
            tables += ['node-label', 'node_year'] if self.has_years else ['node-label']
        return [*(f'raw/{name}.csv.gz' for name in tables), *self.split_files.values()]


def import_ogb(module: str) -> ModuleType:
    """Imports a module of ``ogb``, which goes online if it can import ``outdated``."""
    previous = sys.modules.get('outdated')
    sys.modules['outdated'] = ModuleType('outdated')
    try:
        return import_extra(module, 'ogb')
    finally:
        del sys.modules['outdated']
        if previous is not None:
            sys.modules['outdated'] = previous


def read_info(name: str) -> OGBInfo:
    """Looks a data set up in the table that ``ogb`` ships."""
    if name not in NAMES:
        raise ValueError(f'name must be one of {list(NAMES)} (got {name!r})')
    table = files(import_ogb('ogb')) / 'nodeproppred' / 'master.csv'
    info = {
        row['']: row[name] for row in csv.DictReader(table.read_text().splitlines())
    }
    return OGBInfo(
        name=name,
        url=info['url'],
        download_name=info['download_name'],
        release=f'RELEASE_v{info["version"]}.txt',
        split=info['split'],
        is_hetero=info['is hetero'] == 'True',
        is_binary=info['binary'] == 'True',
        has_years='node_year' in info['additional node files'],
        add_inverse_edge=info['add_inverse_edge'] == 'True',
    )


def convert(info: OGBInfo, folder: Path, out: Path) -> None:
    """Writes ``x.npy``, a ``Data``'s ``edge_index.npy``, and ``graph.pt``."""
    if info.is_hetero:
        _convert_hetero(info, folder, out)
    elif info.is_binary:
        _convert_binary(info, folder, out)
    else:
        _convert_tables(info, folder, out)


def _convert_tables(info: OGBInfo, folder: Path, out: Path) -> None:
    with _quiet():
        (graph,) = import_ogb('ogb.io.read_graph_raw').read_csv_graph_raw(
            folder / 'raw',
            add_inverse_edge=info.add_inverse_edge,
            additional_node_files=['node_year'] if info.has_years else [],
        )
    np.save(out / 'x.npy', np.ascontiguousarray(graph['node_feat']))
    np.save(out / 'edge_index.npy', np.ascontiguousarray(graph['edge_index']))
    labels = np.loadtxt(folder / 'raw' / 'node-label.csv.gz')
    nodes = _read_nodes(info, folder, labels, graph.get('node_year'))
    torch.save(nodes, out / 'graph.pt')


def _convert_binary(info: OGBInfo, folder: Path, out: Path) -> None:
    raw = folder / 'raw'
    # An .npz is a zip of .npy files, so the large arrays can stream to disk.
    with ZipFile(raw / 'data.npz') as arrays:
        for member, name in (('node_feat', 'x'), ('edge_index', 'edge_index')):
            with (
                arrays.open(f'{member}.npy') as source,
                open(out / f'{name}.npy', 'wb') as target,
            ):
                shutil.copyfileobj(source, target)
    with np.load(raw / 'data.npz') as graph, np.load(raw / 'node-label.npz') as labels:
        nodes = _read_nodes(info, folder, labels['node_label'], graph['node_year'])
    torch.save(nodes, out / 'graph.pt')


def _convert_hetero(info: OGBInfo, folder: Path, out: Path) -> None:
    readers = import_ogb('ogb.io.read_graph_raw')
    with _quiet():
        (graph,) = readers.read_csv_heterograph_raw(
            folder / 'raw', additional_node_files=['node_year']
        )
    np.save(out / 'x.npy', np.ascontiguousarray(graph['node_feat_dict']['paper']))
    labels = readers.read_node_label_hetero(folder / 'raw')['paper']

    data = HeteroData()
    for node_type, num_nodes in graph['num_nodes_dict'].items():
        data[node_type].num_nodes = num_nodes
    data['paper'].update(_read_nodes(info, folder, labels, graph['node_year']['paper']))
    for edge_type, edges in graph['edge_index_dict'].items():
        data[edge_type].edge_index = torch.from_numpy(edges).contiguous()
    torch.save(data.to_dict(), out / 'graph.pt')


def _read_nodes(
    info: OGBInfo, folder: Path, labels: ArrayLike, years: ArrayLike | None
) -> dict[str, Tensor | int]:
    y = torch.tensor(labels).flatten().nan_to_num_(-1).long()
    nodes: dict[str, Tensor | int] = {'num_nodes': len(y), 'y': y}
    if years is not None:
        nodes['year'] = torch.as_tensor(years).flatten().long()
    for mask, file in info.split_files.items():
        rows = np.loadtxt(folder / file, dtype=np.int64, ndmin=1)
        nodes[mask] = index_to_mask(torch.from_numpy(rows), len(y))
    return nodes


@contextmanager
def _quiet() -> Iterator[None]:
    """Keeps the readers' messages and progress bars out of logs."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield
