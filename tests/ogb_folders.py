"""Small generated graphs in the folder layout of OGB's downloads."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

SPLIT_NAMES = {'ogbn-products': 'sales_ranking'}


def write_ogb(name, root, num_nodes=240, num_features=16, num_classes=4, seed=0):
    """Writes a learnable stand-in for `name` under `root`, and returns its arrays."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(num_nodes) % num_classes
    centres = rng.normal(size=(num_classes, num_features))
    x = (centres[y] + 2 * rng.normal(size=(num_nodes, num_features))).astype('float32')
    year = rng.integers(2010, 2020, num_nodes)
    # The last two nodes are isolated.
    cites = _link(rng, y[:-2], y[:-2], 4 * num_nodes)
    split = {'train': year < 2018, 'valid': year == 2018, 'test': year > 2018}

    folder = root / name.replace('-', '_')
    raw = folder / 'raw'
    raw.mkdir(parents=True)
    (folder / f'RELEASE_v{2 if name == "ogbn-mag" else 1}.txt').write_text(name)
    split_folder = folder / 'split' / SPLIT_NAMES.get(name, 'time')
    if name == 'ogbn-papers100M':
        labelled = rng.random(num_nodes) < 0.7
        split = {part: mask & labelled for part, mask in split.items()}
        y = np.where(labelled, y, np.nan).astype('float32')
        np.savez_compressed(raw / 'node-label.npz', node_label=y[:, None])
        np.savez_compressed(
            raw / 'data.npz',
            edge_index=cites,
            node_feat=x,
            node_year=year[:, None],
            num_nodes_list=[num_nodes],
            num_edges_list=[cites.shape[1]],
        )
    elif name == 'ogbn-mag':
        _write_mag(rng, raw, x, y, year, cites)
        _write_flags(split_folder / 'nodetype-has-split')
        split_folder /= 'paper'
    else:
        _write_edges(raw, cites)
        _write_table(raw / 'num-node-list', [num_nodes])
        _write_table(raw / 'node-feat', x)
        _write_table(raw / 'node-label', y)
        if name == 'ogbn-arxiv':
            _write_table(raw / 'node_year', year)
    for part, mask in split.items():
        _write_table(split_folder / part, rng.permutation(mask.nonzero()[0]))
    return SimpleNamespace(
        folder=folder, x=x, y=y, year=year, edge_index=cites, split=split
    )


def _write_mag(rng, raw, x, y, year, cites):
    author, field, institution = (
        np.arange(size) % (y.max() + 1) for size in (len(y) // 2, 20, 12)
    )
    relations = {
        ('author', 'affiliated_with', 'institution'): _link(
            rng, author, institution, len(author)
        ),
        ('author', 'writes', 'paper'): _link(rng, author, y, 3 * len(y)),
        ('paper', 'cites', 'paper'): cites,
        ('paper', 'has_topic', 'field_of_study'): _link(rng, y, field, 2 * len(y)),
    }
    _write_table(raw / 'triplet-type-list', list(relations))
    for number, (edge_type, edges) in enumerate(relations.items()):
        folder = raw / 'relations' / '___'.join(edge_type)
        _write_edges(folder, edges)
        _write_table(folder / 'edge_reltype', [number] * edges.shape[1])
    sizes = {
        'author': [len(author)],
        'field_of_study': [len(field)],
        'institution': [len(institution)],
        'paper': [len(y)],
    }
    _write_table(raw / 'num-node-dict', sizes, header=True)
    _write_flags(raw / 'nodetype-has-label')
    _write_table(raw / 'node-feat' / 'paper' / 'node-feat', x)
    _write_table(raw / 'node-feat' / 'paper' / 'node_year', year)
    _write_table(raw / 'node-label' / 'paper' / 'node-label', y)


def _link(rng, src_class, dst_class, num_edges):
    """Random edges, most of them within a class."""
    src = rng.integers(len(src_class), size=num_edges)
    candidates = rng.integers(len(dst_class), size=(num_edges, 8))
    first_match = (dst_class[candidates] == src_class[src, None]).argmax(axis=1)
    return np.stack([src, candidates[np.arange(num_edges), first_match]])


def _write_edges(folder, edges):
    _write_table(folder / 'edge', edges.T)
    _write_table(folder / 'num-edge-list', [edges.shape[1]])


def _write_flags(path):
    node_types = ['author', 'field_of_study', 'institution', 'paper']
    _write_table(path, {name: [name == 'paper'] for name in node_types}, header=True)


def _write_table(path, rows, header=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_csv(f'{path}.csv.gz', header=header, index=False)
