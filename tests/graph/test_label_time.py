import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData

from tests.shop import DAY, START, graph_of, shop
from torch_geometric_ndls import (
    HGTEncoder,
    NeighborhoodFeatures,
    NodeClassification,
    PrepareGraph,
    finetune,
)
from torch_geometric_ndls.graph.hetero import read_graph
from torch_geometric_ndls.graph.lookup import scramble
from torch_geometric_ndls.graph.rows import Table
from torch_geometric_ndls.graph.time import read_times
from torch_geometric_ndls.graph.time_rule import ruling_times
from torch_geometric_ndls.labels.encoding import read_labels
from torch_geometric_ndls.smoothing.labels import LabelSmoothing


def hears_flip(day, **settings):
    """The first day on which it matters that one day's labels are flipped."""
    tables = shop()
    task = tables['task']
    flipped = task.assign(label=task['label'] ^ (task['at'] == START + day * DAY))
    transform = NeighborhoodFeatures(['history'], known='train_mask')
    first, second = (
        transform(graph_of(tables | {'task': t}, **settings))['task'].x.nan_to_num()
        for t in (task, flipped.astype({'label': int}))
    )
    return (task['at'][(first != second).any(dim=1).numpy()].min() - START) / DAY


@pytest.mark.parametrize(('days', 'first'), [(0, 80), (20, 80), (21, 100), (40, 100)])
def test_a_label_is_heard_once_it_is_known(days, first):
    assert hears_flip(60, horizon=days * DAY) == first


def test_labels_of_a_repeated_entity_need_a_label_time():
    assert pd.isna(hears_flip(60, horizon=None))


def test_repeated_entities_see_no_later_events_under_a_random_split():
    def describe(tables):
        graph = graph_of(tables, horizon=None)
        rows, part = graph['task'], torch.arange(96) % 3
        rows.train_mask, rows.val_mask, rows.test_mask = (part == i for i in range(3))
        return NeighborhoodFeatures(['degree', 'means'])(graph)['task'].x

    tables = shop()
    orders = tables['orders']
    price = orders['price'].mask(orders['at'] > tables['task']['at'].max(), 100)
    changed = tables | {'orders': orders.assign(price=price)}
    torch.testing.assert_close(describe(changed), describe(tables), equal_nan=True)


def training_rows(graph):
    graph = read_graph(graph)
    time = read_times(graph, None)['task']
    return read_labels(Table.of(graph, 'task'), 0, time=time).train


def test_labels_that_are_open_when_validation_begins_are_not_trained_on():
    assert training_rows(graph_of(shop(), horizon=20 * DAY)).equal(torch.arange(48))
    graph = graph_of(shop(), horizon=21 * DAY)
    graph['task'].label_time[0] = pd.NaT
    assert training_rows(graph).equal(torch.arange(1, 36))


def test_label_times_must_compare_with_the_times():
    graph = graph_of(shop())
    graph['task'].label_time = torch.arange(96)
    with pytest.raises(ValueError, match=r"numbers in data\['task'\].label_time"):
        NeighborhoodFeatures(['history'])(graph)


def smoothed_by_network(tuned, graph, day):
    """The test rows' predictions, where one day's labels are known as well."""
    rows, at = graph['task'], (graph['task'].time - START) / DAY
    known = torch.tensor((at == day).to_numpy())
    return tuned.predict_proba(graph, rows.test_mask, known)


def test_finetune_spreads_a_label_once_it_is_known():
    graph = graph_of(shop(days=[40, 60, 80, 120, 140, 160]))
    encoder = HGTEncoder(
        PrepareGraph(input_stage=True).fit(graph), hidden_channels=8, num_layers=1
    )
    tuned = finetune(
        encoder, graph, NodeClassification('task'), max_steps=1, blend=False
    )
    tuned.smoothing = tuned.known_smoothing = LabelSmoothing(0.01, 4)
    blind, known, too_late = (
        smoothed_by_network(tuned, graph, d) for d in (0, 120, 140)
    )
    assert too_late.equal(blind)
    assert not known.allclose(blind)


@pytest.mark.parametrize(('by', 'horizon'), [('row', 3), ('row', 1), ('user', 3)])
def test_a_random_split_of_overlapping_windows_is_refused(by, horizon):
    rows = torch.arange(200)
    user, time = rows % 20, rows // 20
    is_train = (scramble(rows) if by == 'row' else user) % 2 == 0
    graph = HeteroData()
    graph['user'].num_nodes = 20
    graph['task'].update({'time': time, 'label_time': time + horizon})
    graph['task'].update({'train_mask': is_train, 'test_mask': ~is_train})
    graph['task', 'of', 'user'].edge_index = torch.stack([rows, user])
    graph['region'].num_nodes = 3
    graph['task', 'in', 'region'].edge_index = torch.stack([rows, user % 3])
    if by == 'row' and horizon > 1:
        with pytest.raises(ValueError, match='Split by time, or by entity'):
            ruling_times(read_graph(graph), 'task', None)
    else:
        assert ruling_times(read_graph(graph), 'task', None).equal(time)
