import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from torch_geometric_ndls.graph.past import History
from torch_geometric_ndls.smoothing.running import RunningMeans

SMALL = st.integers(0, 4)
EDGES = st.lists(st.tuples(SMALL, SMALL, SMALL), min_size=1, max_size=30)
QUERIES = st.lists(st.tuples(SMALL, st.integers(-1, 5)), min_size=1, max_size=9)


@given(EDGES, QUERIES)
def test_a_history_lists_the_latest_events_up_to_a_time(edges, queries):
    _, dst, time = torch.tensor(edges).T
    history = History(dst, time)
    span = history.until(*torch.tensor(queries).T)
    query, event = history.latest(span, 3)
    for place, (node, moment) in enumerate(queries):
        past = [t for _, d, t in edges if d == node and t <= moment]
        assert time[event[query == place]].tolist() == sorted(past)[-3:]
        assert (dst[event[query == place]] == node).all()


@given(EDGES, QUERIES)
def test_running_means_match_numpy(edges, queries):
    src, dst, time = torch.tensor(edges).T
    x = torch.tensor([[1e30, 1], [2, torch.nan], [3, 4], [5, 6], [-7, 8]]).double()
    weight = 1 + torch.arange(len(edges))
    means = RunningMeans(torch.stack([src, dst]), time, weight)
    found = means(x, *torch.tensor(queries).T)
    for row, (node, moment) in zip(found, queries, strict=True):
        past = (dst == node) & (time <= moment)
        shares = weight[past, None] * ~x[src[past]].isnan()
        expected = (shares * x[src[past]]).nansum(0) / shares.sum(0)
        np.testing.assert_allclose(row, expected)
