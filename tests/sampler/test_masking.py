import pytest
import torch
from torch_geometric.loader import NodeLoader

from tests.graphs import BY, CITES, academic, pairs
from torch_geometric_ndls import BudgetSampler, MaskTargets, PrepareGraph


def masked_batch(seed, prepare=None, **kwargs):
    """A graph with repeated and parallel edges, and a batch that holds all of it."""
    torch.manual_seed(seed)
    graph = academic(seed)
    graph[BY].edge_index = graph[BY].edge_index.repeat(1, 2)
    graph['author', 'reviews', 'paper'].edge_index = (
        graph[BY].edge_index[:, ::3].flip(0)
    )
    graph = (prepare or PrepareGraph('year'))(graph)
    loader = NodeLoader(
        graph,
        BudgetSampler(graph, width=100, depth=6),
        input_nodes='paper',
        batch_size=20,
        shuffle=True,
        transform=MaskTargets(graph, 'paper', **kwargs),
    )
    return graph, next(iter(loader))


def global_pairs(graph, edge_type):
    src, dst = graph[edge_type].edge_index
    return pairs(
        torch.stack([graph[edge_type[0]].n_id[src], graph[edge_type[2]].n_id[dst]])
    )


@pytest.mark.parametrize('seed', range(5))
def test_a_masked_link_loses_every_copy_and_reverse(seed):
    graph, batch = masked_batch(seed)
    sub = batch.graph
    assert set(batch.masked) == {t for t in graph.edge_types if t[2] == 'paper'}
    for edge_type, (target, column) in batch.masked.items():
        src = edge_type[0]
        ends = sub[src].n_id[batch.candidates[src][column]]
        masked = pairs(torch.stack([ends, sub['paper'].n_id[batch.targets[target]]]))
        assert masked <= pairs(graph[edge_type].edge_index)
        for other in sub.edge_types:
            if other[::2] == (src, 'paper'):
                assert not masked & global_pairs(sub, other)
            if other[::2] == ('paper', src):
                assert not {(b, a) for a, b in masked} & global_pairs(sub, other)


@pytest.mark.parametrize('seed', range(5))
def test_targets_send_only_to_later_targets_and_attribute_nodes_never(seed):
    _, batch = masked_batch(seed)
    place = {row: i for i, row in enumerate(batch.targets.tolist())}
    twins = {row: i for i, row in enumerate(batch.attribute_nodes.tolist())}
    for edge_type, store in batch.graph.edge_items():
        for src, dst in pairs(store.edge_index) if edge_type[0] == 'paper' else ():
            assert src not in twins
            if src in place:
                assert edge_type[2] == 'paper'
                assert (place | twins)[dst] > place[src]


@pytest.mark.parametrize('kind', ['plain', 'staged', 'structure'])
def test_derived_features_are_those_of_a_graph_without_the_targets(kind):
    replaced = ['paper'] if kind == 'structure' else []
    prepare = PrepareGraph('year', replaced, input_stage=kind != 'plain')
    graph, batch = masked_batch(0, prepare)
    targets = batch.graph['paper'].n_id[batch.targets]
    for edge_type, store in graph.edge_items():
        if edge_type[0] == 'paper':
            store.edge_index = store.edge_index[
                :, ~torch.isin(store.edge_index[0], targets)
            ]
    graph = prepare.derive(graph)
    for node_type in ('author', 'venue'):
        store = batch.graph[node_type]
        expected = graph[node_type].x[store.n_id]
        torch.testing.assert_close(store.x, expected, atol=1e-4, rtol=0)


def test_the_ratio_sets_how_many_links_are_masked():
    def count(ratio):
        _, batch = masked_batch(0, mask_ratio=ratio)
        return sum(edges.size(1) for edges in batch.masked.values())

    assert count(0) == 0
    assert 0.35 < count(0.5) / count(1) < 0.65
    with pytest.raises(ValueError, match='mask_ratio'):
        count(1.5)


def test_a_loop_added_to_a_batch_does_not_reach_an_attribute_node():
    torch.manual_seed(0)
    graph = PrepareGraph('year')(academic())
    sampler = BudgetSampler(graph, width=100, depth=2)
    batch = next(iter(NodeLoader(graph, sampler, input_nodes='paper', batch_size=20)))
    del batch[CITES]
    batch[CITES].edge_index = torch.arange(20).repeat(2, 1)
    assert MaskTargets(graph, 'paper')(batch).graph[CITES].edge_index.numel() == 0


def test_batches_take_turns_at_many_relations(monkeypatch):
    monkeypatch.setattr('torch_geometric_ndls.sampler.masking.MAX_SCORED_RELATIONS', 1)
    scored = [
        [t for t in masked_batch(seed)[1].masked if t[0] == 'author']
        for seed in range(8)
    ]
    assert {len(relations) for relations in scored} == {1}
    assert len({relations[0] for relations in scored}) == 2
