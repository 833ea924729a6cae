"""Small random graphs for property tests."""

import torch
from hypothesis import strategies as st
from torch_geometric.data import HeteroData

from torch_geometric_ndls.graph.hetero import read_graph

SIZE = 5
RELATIONS = [('a', 'r', 'b'), ('b', 's', 'a'), ('a', 't', 'a')]
_ids = st.integers(0, SIZE - 1)


@st.composite
def graphs(draw):
    """Repeats, loops and empty relations; times on `a` and on the last relation."""
    graph = HeteroData()
    graph['a'].x, graph['b'].num_nodes = torch.arange(SIZE).float()[:, None], SIZE
    graph['a'].time = torch.tensor(draw(st.lists(_ids, min_size=SIZE, max_size=SIZE)))
    for edge_type in RELATIONS:
        edges = draw(st.lists(st.tuples(_ids, _ids, _ids), max_size=8))
        columns = torch.tensor(edges, dtype=torch.long).view(-1, 3).T
        graph[edge_type].edge_index = columns[:2]
    graph[edge_type].time = columns[2]
    return read_graph(graph)
