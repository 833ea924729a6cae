"""Exact embeddings, from every neighbour, in memory that a large graph can afford."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import HeteroData

from ..graph.hetero import (
    CheckedGraph,
    Graph,
    NodeType,
    graph_device,
    read_graph,
    resolve_node_type,
)
from ..graph.lazy import row_blocks
from ..graph.lookup import DESTINATION, Incidence
from ..graph.past import TimeGrid
from ..graph.rows import Table
from ..graph.splits import read_splits
from ..graph.time import SCALED_TIME
from ..graph.time_rule import ruling_times
from ..nn.encoder import Embeddings, Encoder, evaluating
from ..nn.hgt_encoder import HGTEncoder
from ..nn.module_encoder import as_encoder
from ..sampler.batch import EDGE_INPUTS, whole_batch
from ..storage.atomic import new_file
from ..storage.folder import PathLike
from ..tasks.leaks import find_later_input
from ..tasks.views import Views, with_reverses
from ..utils.progress import progress_bar
from ..utils.seeding import without_autocast

# A graph with more nodes or edges goes layer by layer.
MAX_WHOLE_NODES, MAX_WHOLE_EDGES = 2**18, 2**22
# The rows, with their incoming edges, that one batch of a layer takes. Its
# temporaries then stay in the cache.
BATCH_COST = 2**14
# A larger layer waits in a temporary file until the one before is no longer needed.
MAX_HELD_BYTES = 2**30


def embed(
    encoder: Module,
    graph: Graph,
    node_type: NodeType | None = None,
    *,
    transductive: bool = False,
    out: PathLike | None = None,
    progress: bool | None = None,
) -> Tensor:
    """Embeds all nodes of one type from all their neighbours, the same on every call.

    Where the nodes have times and their splits follow one another in time, each is
    embedded from the graph as it stood at its time.

    It runs on the encoder's device. On a large graph an :class:`HGTEncoder` goes layer
    by layer in batches, and holds about one layer's output in memory.

    Args:
        encoder: A pre-trained or fine-tuned model, or its encoder.
        graph: The graph as you hold it. It may have new nodes and types.
        node_type: The type to embed. Left out for a ``Data``.
        transductive: Whether nodes see the whole graph under a time split too.
        out: A new ``.npy`` file to write to. The result is then mapped from it.
        progress: Whether a large graph shows a bar. By default only on a terminal.

    Returns:
        ``[num_nodes, width]``, on the graph's device.

    Example:
        >>> from torch_geometric.datasets import KarateClub
        >>> data = KarateClub()[0]
        >>> embed(pretrain(data, max_steps=2), data).shape
        torch.Size([34, 128])
    """
    if out is not None and (Path(out).exists() or not Path(out).parent.is_dir()):
        raise ValueError(
            f"'out' must be a new file in an existing folder (got '{out}')"
        )
    checked = read_graph(graph)
    node_type = resolve_node_type(checked, node_type)
    model = as_encoder(encoder, checked, copy=True).adapted(checked)
    checked = model.prepare.schema.read_times(checked)
    if node_type not in model.prepare.schema.widths:
        raise ValueError(f'The encoder was not built for the node type {node_type!r}')
    # A model that was fine-tuned under the time rule keeps to it without splits too.
    is_expected = getattr(getattr(encoder, 'task', None), 'time_grid', None) is not None
    views = _views(model, checked, node_type, transductive, is_expected)
    rows = torch.arange(checked[node_type].num_nodes)
    if out is None:
        return _embed_views(model, views, node_type, rows, progress).to(
            graph_device(graph)
        )

    with new_file(Path(out)) as file, evaluating(model), without_autocast():
        if views.time is None:  # Then the result need not fit in memory.
            parts = _embed_blocks(model, views.whole.graph, {node_type: rows}, progress)
            blocks: Iterable[Tensor] = (z for _, z in parts)
        else:
            blocks = [_embed_views(model, views, node_type, rows, progress).cpu()]
        _write(file, blocks, len(rows))
    return torch.from_numpy(np.load(out, mmap_mode='c'))


def _views(
    encoder: Encoder,
    graph: CheckedGraph,
    node_type: NodeType,
    transductive: bool,
    is_expected: bool,
) -> Views:
    prepare, table = encoder.prepare, Table.of(graph, node_type)
    time = None
    if not transductive:
        time = ruling_times(
            graph,
            node_type,
            prepare.time_attr,
            is_expected=is_expected,
            reads_labels=False,
        )
    if time is None:
        return Views(graph, prepare)
    splits = read_splits(table)
    train = splits.pop('train', None)
    later = torch.cat([time[:0].long(), *splits.values()])
    if leak := find_later_input(graph, encoder, time[later]):
        raise ValueError(leak)
    grid = TimeGrid.for_split(time, table.rows(train), later)
    visible = with_reverses(graph, prepare, is_timed=True)
    return Views(visible, prepare, time, grid, row_type=node_type)


def _embed_views(
    encoder: Encoder,
    views: Views,
    node_type: NodeType,
    rows: Tensor,
    progress: bool | None,
) -> Tensor:
    parts = [
        (ids, embed_rows(encoder, view.graph, {node_type: ids}, progress)[node_type])
        for view, ids in (views.each(rows) if len(rows) else [(views.whole, rows)])
    ]
    if len(parts) == 1:
        return parts[0][1]
    order, z = (torch.cat(each) for each in zip(*parts, strict=True))
    return z[order.argsort()]


def embed_rows(
    encoder: Encoder,
    prepared: HeteroData,
    rows: Mapping[NodeType, Tensor],
    progress: bool | None = False,
) -> Embeddings:
    """Embeds some nodes of a prepared graph, on the encoder's device."""
    with evaluating(encoder), without_autocast():
        if not _is_large(encoder, prepared):
            return encoder.encode(whole_batch(prepared), rows)
        distinct = {t: ids.cpu().unique() for t, ids in rows.items()}
        z = _collect(_embed_blocks(encoder, prepared, distinct, progress), distinct)
    for t, ids in rows.items():
        if not ids.cpu().equal(distinct[t]):
            z[t] = z[t][torch.searchsorted(distinct[t], ids.cpu())]
    return {t: values.to(encoder.device) for t, values in z.items()}


def _is_large(encoder: Encoder, graph: HeteroData) -> bool:
    num_nodes = graph.num_nodes or 0
    too_many = num_nodes > MAX_WHOLE_NODES or graph.num_edges > MAX_WHOLE_EDGES
    return isinstance(encoder, HGTEncoder) and too_many


def _embed_blocks(
    encoder: Encoder,
    graph: HeteroData,
    rows: Mapping[NodeType, Tensor],
    progress: bool | None,
) -> Iterator[tuple[NodeType, Tensor]]:
    """Yields the embeddings of sorted, distinct rows in order, on the CPU."""
    if not _is_large(encoder, graph):
        z = encoder.encode(whole_batch(graph), rows)
        yield from ((t, values.cpu()) for t, values in z.items())
        return
    assert isinstance(encoder, HGTEncoder)
    needed = [dict(rows)]
    for _ in range(encoder.num_layers):
        needed.insert(0, _with_sources(graph, needed[0]))
    incidence = Incidence(graph)
    for edge_type in graph.edge_types:  # Sorting takes memory, so it goes first.
        groups = incidence.at(edge_type, DESTINATION)
        if len(groups.order) < 2**31:
            groups.order = groups.order.int()
    total = sum(len(ids) for layer in needed for ids in layer.values())
    with progress_bar(progress, total=total, unit='rows', unit_scale=True) as bar:
        blocks = _counted(_input_blocks(encoder, graph, needed[0]), bar)
        for number in range(encoder.num_layers):
            layer = _Layer(encoder, number, incidence, blocks, needed[number])
            blocks = _counted(layer.blocks(needed[number + 1]), bar)
        yield from _with_closed_form(encoder, graph, rows, blocks)


def _with_closed_form(
    encoder: HGTEncoder,
    graph: HeteroData,
    rows: Mapping[NodeType, Tensor],
    blocks: Iterator[tuple[NodeType, Tensor]],
) -> Iterator[tuple[NodeType, Tensor]]:
    """Turns the last layer's blocks into embeddings."""
    left = dict(rows)
    for node_type, z in blocks:
        ids, left[node_type] = left[node_type].tensor_split([len(z)])
        if encoder.prepare.closed_form is not None:
            z = encoder.add_closed_form(z, graph[node_type].x[ids])
        yield node_type, z


class _Layer:
    """One layer of the encoder, with its input for all the rows that it needs."""

    def __init__(
        self,
        encoder: HGTEncoder,
        number: int,
        incidence: Incidence,
        inputs: Iterator[tuple[NodeType, Tensor]],
        ids: Mapping[NodeType, Tensor],
    ) -> None:
        self.encoder, self.number, self.incidence = encoder, number, incidence
        self.hidden, self.ids = _collect(inputs, ids), ids

    def blocks(
        self, rows: Mapping[NodeType, Tensor]
    ) -> Iterator[tuple[NodeType, Tensor]]:
        for node_type, ids in rows.items():
            incoming = [t for t in self.incidence.graph.edge_types if t[2] == node_type]
            cost = torch.ones_like(ids)
            for edge_type in incoming:
                cost += self.incidence.at(edge_type, DESTINATION).size[ids]
            sizes = (cost.cumsum(0) // BATCH_COST).unique_consecutive(
                return_counts=True
            )
            for part in ids.split(sizes[1].tolist() or [0]):
                batch, own = self._batch(node_type, part, incoming)
                z = self.encoder.encode_layer(self.number, batch, node_type, own)
                yield node_type, z.cpu()
        self.hidden.clear()

    def _batch(
        self, node_type: NodeType, ids: Tensor, incoming: list[Any]
    ) -> tuple[HeteroData, Tensor]:
        """The nodes ``ids`` with all their incoming edges, and their rows in that."""
        graph, batch = self.incidence.graph, HeteroData()
        edges = {t: self.incidence.at(t, DESTINATION)(ids) for t in incoming}
        ends: dict[NodeType, dict[Any, Tensor]] = {node_type: {node_type: ids}}
        for t, (_, chosen) in edges.items():
            ends.setdefault(t[0], {})[t] = graph[t].edge_index[0, chosen]
        local: dict[Any, Tensor] = {}
        for t, parts in ends.items():
            nodes, row = torch.cat([*parts.values()]).unique(return_inverse=True)
            local |= zip(parts, row.split([*map(len, parts.values())]), strict=True)
            is_all = len(self.ids[t]) == graph[t].num_nodes
            places = nodes if is_all else torch.searchsorted(self.ids[t], nodes)
            batch[t].x = self.hidden[t].index_select(0, places)
            if SCALED_TIME in graph[t]:
                batch[t][SCALED_TIME] = graph[t][SCALED_TIME][nodes]
        for t, (target, chosen) in edges.items():
            batch[t].edge_index = torch.stack([local[t], local[node_type][target]])
            batch[t].update(
                {a: graph[t][a][chosen] for a in EDGE_INPUTS if a in graph[t]}
            )
        return batch, local[node_type]


def _input_blocks(
    encoder: HGTEncoder, graph: HeteroData, rows: Mapping[NodeType, Tensor]
) -> Iterator[tuple[NodeType, Tensor]]:
    for node_type, ids in rows.items():
        x = graph[node_type].x
        for part in ids.split(max(len(row_blocks(x)[0]), 1)):
            yield node_type, encoder.encode_input(node_type, x[part]).cpu()


def _with_sources(
    graph: HeteroData, rows: Mapping[NodeType, Tensor]
) -> dict[NodeType, Tensor]:
    """``rows`` and the nodes that send to them."""
    if sum(map(len, rows.values())) == graph.num_nodes:
        return dict(rows)
    wanted = {
        t: torch.zeros(graph[t].num_nodes, dtype=torch.bool) for t in graph.node_types
    }
    for node_type, ids in rows.items():
        wanted[node_type][ids] = True
    needed = {t: mask.clone() for t, mask in wanted.items()}
    for (src, _, dst), store in graph.edge_items():
        if not needed[src].all():
            needed[src][store.edge_index[0, wanted[dst][store.edge_index[1]]]] = True
    return {t: mask.nonzero()[:, 0] for t, mask in needed.items()}


def _counted(
    blocks: Iterator[tuple[NodeType, Tensor]], bar: Any
) -> Iterator[tuple[NodeType, Tensor]]:
    for node_type, z in blocks:
        bar.update(len(z))
        yield node_type, z


def _collect(
    blocks: Iterator[tuple[NodeType, Tensor]], ids: Mapping[NodeType, Tensor]
) -> Embeddings:
    """Joins each type's blocks, which come type after type in the order of ``ids``."""
    sizes, (_, first) = [len(rows) for rows in ids.values()], next(blocks)
    parts = itertools.chain([first], (z for _, z in blocks))
    shape = sum(sizes), first.size(1)
    if shape[0] * shape[1] * first.element_size() <= MAX_HELD_BYTES:
        table, start = first.new_empty(shape), 0
        for z in parts:
            table[start : start + len(z)] = z
            start += len(z)
    else:
        with tempfile.TemporaryFile() as file:
            _write(file, parts, shape[0])
            file.seek(0)
            table = torch.from_numpy(np.load(file)).to(first.dtype)
    return dict(zip(ids, table.split(sizes), strict=True))


def _write(file: BinaryIO, blocks: Iterable[Tensor], num_rows: int) -> None:
    """Writes blocks of rows as one ``.npy`` array."""
    for number, block in enumerate(blocks):
        array = block.to(torch.promote_types(block.dtype, torch.float32)).numpy()
        if number == 0:
            shape = num_rows, array.shape[1]
            header = {'descr': array.dtype.str, 'fortran_order': False, 'shape': shape}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(array.tobytes())
