"""A row hears what happened just before it, and nothing of what happens just after."""

import pytest
import torch
from torch_geometric.data import Data, HeteroData

from tests.graphs import small_encoder
from tests.models import both_kinds, changed, network, row_model
from torch_geometric_ndls import PrepareGraph, embed

BY, ABOUT = ('event', 'by', 'user'), ('row', 'about', 'user')


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def split_by_time(store, time):
    share = time / time.max()
    store.time, store.train_mask, store.test_mask = time, share < 0.6, share >= 0.75
    store.val_mask = ~(store.train_mask | store.test_mask)
    return store


def events(delay, users_have_times=False):
    """Each row's label is the sign of its user's only event."""
    graph, ids = HeteroData(), torch.arange(240)
    graph['user'].x = graph['row'].x = torch.ones(240, 1)
    graph['event'].x, graph['event'].time = randn(240, 1), 4 * ids + 1 + delay
    if users_have_times:
        graph['user'].time = torch.zeros_like(ids)
    split_by_time(graph['row'], 4 * ids + 1).y = (randn(240) > 0).long()
    graph[BY].edge_index = graph[ABOUT].edge_index = torch.stack([ids, ids])
    return graph


def chain(step):
    """Each node's label is the sign of the node before it, or after it."""
    x, ids = randn(240, 1), torch.arange(240)
    y = (x[:, 0].roll(step) > 0).long()
    edges = torch.stack([ids, ids.roll(step)])[:, 1:-1:2]
    return split_by_time(
        Data(x, edges, y=y.float().where(ids % 2 == 1, torch.nan)), ids
    )


@both_kinds
@pytest.mark.parametrize(
    ('past', 'future', 'node_type'),
    [
        (events(-1), events(1), 'row'),
        (events(0, True), events(1, True), 'row'),
        (chain(1), chain(-1), None),
    ],
    ids=['entity', 'entity with a time', 'neighbour'],
)
def test_only_the_past_tells_the_label(fit, past, future, node_type):
    model = fit(past, node_type, steps=25)
    assert model.evaluate(past)['roc_auc'] > 0.9
    assert model.evaluate(future)['roc_auc'] < 0.75


@both_kinds
def test_a_stray_time_does_not_turn_the_rule_off(fit):
    graph = events(1)
    graph['row'].time[-1] = 0
    model = fit(graph, 'row')
    flipped = changed(graph, 'event', x=-graph['event'].x)
    assert model.predict_proba(flipped).equal(model.predict_proba(graph))


def test_two_layers_embed_a_row_as_on_the_graph_of_its_time():
    """Users hear from many events, which hear from nothing else."""
    graph, ids = events(-1), torch.arange(240)
    graph[BY].edge_index = graph[ABOUT].edge_index = torch.stack([ids, ids % 30])
    encoder = small_encoder(graph, num_layers=2)
    z = embed(encoder, graph, 'row')
    for row in (77, 200, 239):
        then = graph.subgraph({'row': ids <= row, 'event': ids <= row})
        expected = embed(encoder, then, 'row', transductive=True)[row]
        torch.testing.assert_close(z[row], expected, atol=0.02, rtol=0)
    assert (
        embed(encoder, graph, 'row', transductive=True)[77] - z[77]
    ).abs().max() > 0.1


@both_kinds
def test_new_nodes_are_answered_each_at_its_time(fit):
    graph = events(-1)
    served = fit(graph, 'row', steps=25).bind(graph)
    new = HeteroData()
    new['row'].x, new['row'].time = torch.ones(3, 1), torch.tensor([1003, 1001, 1002])
    new['event'].time = torch.tensor([1002])
    answers = []
    for sign in (1, -1):  # Attention may have learned to listen to only one of them.
        user = int((sign * graph['event'].x).argmax())
        new['event'].x = torch.tensor([[-30.0 * sign]])
        new[ABOUT].edge_index = torch.tensor([[240, 241, 242], [user] * 3])
        new[BY].edge_index = torch.tensor([[240], [user]])
        answers.append((served.predict(new=new) == (sign > 0)).tolist())
    assert all(before for _, before, _ in answers)
    assert [False, True, False] in answers


def test_a_fitted_rule_holds_on_a_graph_without_splits():
    graph = events(1)
    tuned = network(graph, 'row')
    bare = changed(graph, 'row', train_mask=None, val_mask=None, test_mask=None)
    flipped = changed(bare, 'event', x=-graph['event'].x)
    assert embed(tuned, flipped, 'row').equal(embed(tuned, bare, 'row'))


def test_a_row_model_refuses_columns_that_were_derived_from_the_whole_graph():
    with pytest.raises(ValueError, match='PrepareGraph'):
        row_model(PrepareGraph(input_stage=True)(events(1)), 'row')
