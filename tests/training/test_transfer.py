import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.datasets import KarateClub

from tests.graphs import BY, VENUE, academic, pairs
from torch_geometric_ndls import transfer_split

TIMES = {'times': (2003, 2006, 2007), 'time_attr': 'year'}


def test_time_transfer():
    graph = academic()
    year = graph['paper'].year
    part, whole = transfer_split(graph, 'paper', **TIMES, label_fraction=1 / 3)
    papers = whole['paper']
    assert part['paper'].x.equal(graph['paper'].x[year <= 2003])
    assert part['paper'].title == graph['paper'].title[:36]
    assert part[BY].num_edges == 72
    assert set(year[papers.train_mask].tolist()) <= {2004, 2005, 2006}
    assert papers.train_mask.sum() == 9
    assert papers.val_mask.equal(year == 2007)
    assert papers.test_mask.equal(year > 2007)
    assert papers.known_mask.equal(year <= 2003)
    assert graph['paper'].train_mask.equal(academic()['paper'].train_mask)


@pytest.mark.parametrize('times', [{}, TIMES])
def test_field_and_combined_transfer(times):
    graph = academic()
    field = graph[VENUE].edge_index[1] < 2
    part, whole = transfer_split(graph, 'paper', field=field, **times)
    seen = ~field & (graph['paper'].year <= (2003 if times else 9999))
    assert part['paper'].x.equal(graph['paper'].x[seen])
    assert part['venue'].num_nodes == 4

    masks = torch.stack([whole['paper'][f'{s}_mask'] for s in ('train', 'val', 'test')])
    in_time = graph['paper'].year > (2003 if times else 0)
    assert masks.sum(dim=0).equal((field & in_time).long())


def test_later_edges_take_their_untimed_reverses_along():
    graph = academic()
    del graph['paper'].year
    graph[BY].time = graph[BY].edge_index[0]
    graph['author', 'wrote', 'paper'].edge_index = graph[BY].edge_index.flip(0)
    part, whole = transfer_split(graph, BY, times=(29, 59, 69))
    assert part[BY].num_edges == whole[BY].train_mask.sum() == 60
    assert pairs(part['author', 'wrote', 'paper'].edge_index.flip(0)) == pairs(
        part[BY].edge_index
    )


@pytest.mark.parametrize(
    ('settings', 'message'),
    [
        ({'label_fraction': 0}, 'label_fraction'),
        ({**TIMES, 'times': (2005, 2004, 2007)}, 'rising'),
        ({'field': torch.ones(3, dtype=torch.bool)}, 'mask of the 90 rows'),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        transfer_split(academic(), 'paper', **settings)


def test_a_field_of_edges_takes_its_timed_reverses_along():
    graph = academic()
    del graph['paper'].year
    paper, author = graph[BY].edge_index
    graph[BY].time = paper
    settings = {'times': (59, 69, 79), 'field': author < 15}
    one_way = transfer_split(graph, BY, **settings).pretrain
    both_ways = transfer_split(T.ToUndirected()(graph), BY, **settings).pretrain
    reverse = both_ways['author', 'rev_by', 'paper'].edge_index
    assert reverse.flip(0).equal(one_way[BY].edge_index)


def test_both_directions_of_a_pair_go_into_one_split():
    data = KarateClub()[0]
    data = transfer_split(data, ('node', 'to', 'node'), label_fraction=0.5).finetune
    for name in ('train_mask', 'val_mask', 'test_mask'):
        edges = data.edge_index[:, data[name]]
        assert pairs(edges) == pairs(edges.flip(0))
    assert data.train_mask.sum() == 48


def test_times_may_be_dates():
    graph, dated = academic(), academic()
    dated['paper'].year = (graph['paper'].year.numpy() - 1970).astype('datetime64[Y]')
    dates = tuple(np.datetime64(str(year)) for year in TIMES['times'])
    expected = transfer_split(graph, 'paper', **TIMES).finetune['paper']
    split = transfer_split(dated, 'paper', times=dates, time_attr='year')
    assert split.finetune['paper'].val_mask.equal(expected.val_mask)
