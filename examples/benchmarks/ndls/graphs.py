"""The graphs of the accuracy tables, and their splits.

PyG or OGB downloads all of them but AMiner and Chameleon, whose loaders say how to lay
out their files. Our figures come from local copies: no download has been run.
"""

import shutil

import numpy as np
import torch
from torch_geometric import datasets
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import index_to_mask, to_undirected

from torch_geometric_ndls.datasets import load_ogb

SPLITS = ('train_mask', 'val_mask', 'test_mask')


def load(name, root, max_nodes=None, split=0):
    """`split` picks among the published ones, or draws HGB's validation nodes."""
    if name in ('Cora', 'CiteSeer', 'PubMed'):
        data = datasets.Planetoid(root / 'Planetoid', name)[0]
    elif name == 'CS':
        data = split_at_random(datasets.Coauthor(root / 'Coauthor', name)[0])
    elif name == 'Photo':
        data = split_at_random(datasets.Amazon(root / 'Amazon', name)[0])
    elif name in ('Flickr', 'Reddit', 'IMDB'):
        data = getattr(datasets, name)(str(root / name))[0]
    elif name == 'Actor':
        data = load_actor(root, split)
    elif name in ('Tolokers', 'Minesweeper'):
        data = load_heterophilous(root, name, split)
    elif name in ('HGB-DBLP', 'HGB-IMDB'):
        data = load_hgb(root, name.removeprefix('HGB-'), split)
    elif name == 'AMiner':
        data = load_aminer(root)
    elif name == 'Chameleon':
        data = load_chameleon(root)
    elif name == 'ogbn-arxiv':
        data = load_arxiv(root)
    elif name == 'ogbn-arxiv-words':  # With OGB's word vectors as features.
        data = load_ogb('ogbn-arxiv', root)
    else:
        raise ValueError(f'Unknown data set {name!r}')
    return data if max_nodes is None else shrink(data, max_nodes)


def labelled_type(data):
    return next(key for key, store in data.node_items() if 'train_mask' in store)


def labelled_store(data):
    return data[labelled_type(data)] if isinstance(data, HeteroData) else data


def read_arrays(path):
    if not path.exists():
        raise FileNotFoundError(
            f'Neither PyG nor OGB has the graph of {path}. Lay the file out as '
            f'{__file__} describes, or run the benchmark on the other graphs'
        )
    return {key: torch.from_numpy(value) for key, value in np.load(path).items()}


def load_actor(root, split):
    """From Platonov et al.'s file, or PyG's download."""
    if not (root / 'actor.npz').exists():
        data = datasets.Actor(str(root / 'Actor'))[0]
        return data.update({key: data[key][:, split] for key in SPLITS})
    arrays = read_arrays(root / 'actor.npz')
    return Data(
        x=arrays['node_features'].float(),
        y=arrays['node_labels'],
        edge_index=to_undirected(arrays['edges'].t()),
        **{key: arrays[f'{key}s'][split] for key in SPLITS},
    )


def load_heterophilous(root, name, split):
    file, raw = root / f'{name.lower()}.npz', root / name.lower() / 'raw'
    if file.exists() and not raw.exists():  # This saves PyG the download.
        raw.mkdir(parents=True)
        shutil.copy(file, raw)
    data = datasets.HeterophilousGraphDataset(str(root), name)[0]
    return data.update({key: data[key][:, split] for key in SPLITS})


def load_hgb(root, name, split):
    """A fifth of the training nodes validates, as in HGB."""
    file, raw = root / 'HGB' / f'{name}.zip', root / 'HGB' / name.lower() / 'raw' / name
    if file.exists() and not raw.exists():
        shutil.unpack_archive(file, raw)
    data = datasets.HGBDataset(str(root / 'HGB'), name.lower())[0]
    store = labelled_store(data)
    rows = store.train_mask.nonzero()[:, 0]
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(split))
    store.val_mask = index_to_mask(rows[order[: len(rows) // 5]], store.num_nodes)
    store.train_mask = store.train_mask & ~store.val_mask
    return data


def load_aminer(root):
    """HeCo's AMiner with 20 labels a class. PyG's `AMiner` is another graph.

    Its source is `data/aminer` in github.com/liun-online/HeCo. `root/aminer.npz` holds
    `y`, the edges `paper_author` and `paper_reference` as `[2, E]`, and `train_idx`,
    `val_idx` and `test_idx`.
    """
    arrays, data = read_arrays(root / 'aminer.npz'), HeteroData()
    data['paper'].update({'y': arrays['y'], 'num_nodes': len(arrays['y'])})
    for name, other in (('by', 'author'), ('cites', 'reference')):
        edge_index = data['paper', name, other].edge_index = arrays[
            f'paper_{other}'
        ].long()
        data[other].num_nodes = int(edge_index[1].max()) + 1
    with_masks(data['paper'], arrays)
    return data


def load_chameleon(root):
    """Chameleon with its traffic and its bag of nouns, as its authors published it.

    PyG's `WikipediaNetwork` has these pages only in preprocessed forms, whose scores
    would not compare. The source is `input` in github.com/benedekrozemberczki/MUSAE.
    `root/chameleon.npz` holds `x`, `traffic`, `edge_index`, and as `train_idx`,
    `val_idx` and `test_idx` the first 1,366, the next 455 and the last 456 entries of
    `np.random.default_rng(0).permutation(2277)`.
    """
    arrays = read_arrays(root / 'chameleon.npz')
    y, edge_index = arrays['traffic'].float().log(), arrays['edge_index'].long()
    return with_masks(Data(arrays['x'].float(), edge_index, y=y), arrays)


def load_arxiv(root):
    """ogbn-arxiv without its features, from OGB's download.

    A file `root/arxiv.npz` saves the download. It holds the citations as `indptr` and
    `indices`, and `y` and `year`, by which OGB splits the papers.
    """
    if not (root / 'arxiv.npz').exists():
        data = load_ogb('ogbn-arxiv', root)
        kept = {key: data[key] for key in ('edge_index', 'y', *SPLITS)}
        return Data(num_nodes=data.num_nodes, **kept)
    arrays = read_arrays(root / 'arxiv.npz')
    y, year = (arrays[key].long().flatten() for key in ('y', 'year'))
    citing = torch.repeat_interleave(arrays['indptr'].long().diff())
    data = Data(edge_index=torch.stack([citing, arrays['indices'].long()]), y=y)
    masks = year < 2018, year == 2018, year > 2018
    return data.update({'num_nodes': len(y), **dict(zip(SPLITS, masks, strict=True))})


def with_masks(store, arrays):
    for key in SPLITS:
        store[key] = index_to_mask(arrays[key.replace('mask', 'idx')], store.num_nodes)
    return store


def split_at_random(data):
    """Half of the nodes train, a quarter validate and a quarter test, as in Flickr."""
    size = data.num_nodes
    order = torch.randperm(size, generator=torch.Generator().manual_seed(0))
    parts = order.tensor_split([size // 2, size * 3 // 4])
    for key, rows in zip(SPLITS, parts, strict=True):
        data[key] = index_to_mask(rows, size)
    return data


def shrink(data, max_nodes):
    store = labelled_store(data)
    rows = torch.cat([store[key].nonzero()[: max_nodes // 3, 0] for key in SPLITS])
    is_hetero = isinstance(data, HeteroData)
    return data.subgraph({labelled_type(data): rows} if is_hetero else rows)


def without_test_nodes(data):
    return data.subgraph(data.train_mask | data.val_mask)
