from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch_geometric.data import Data, HeteroData

from tests.graphs import BY, CITES, QUICK, VENUE, academic, small_encoder
from tests.tasks.problems import labelled_graph, tune
from torch_geometric_ndls import NeighborRanking, NodeClassification, finetune
from torch_geometric_ndls.inference import request_batches
from torch_geometric_ndls.smoothing.labels import LabelSmoothing

NETWORK = {**QUICK, 'smooth_labels': False, 'blend': False, 'lr': 0.05}


def split_off(graph, num_old):
    """The graph without its last papers, and a request with those."""
    old, new = HeteroData(), HeteroData()
    for node_type, store in graph.node_items():
        for key, value in store.items():
            old[node_type][key] = value[:num_old] if node_type == 'paper' else value
    new['paper'].x = graph['paper'].x[num_old:]
    for edge_type, store in graph.edge_items():
        ends = torch.tensor([end == 'paper' for end in edge_type[::2]])
        is_new = (store.edge_index[ends] >= num_old).any(dim=0)
        for part, kept in ((old, ~is_new), (new, is_new)):
            part[edge_type].update({k: v[..., kept] for k, v in store.items()})
    return old, new


@pytest.mark.parametrize('task', [NodeClassification('paper'), NeighborRanking(VENUE)])
def test_the_network_gives_new_nodes_what_a_full_pass_does(task):
    graph = academic()
    graph[BY].edge_weight = torch.arange(180.0) % 7
    tuned = finetune(small_encoder(graph), graph, task, **NETWORK)
    old, new = split_off(graph, 86)
    expected = tuned.predict_proba(graph)[86:]
    # A ranking's candidates stay as they were.
    tolerance = 1e-5 if isinstance(task, NodeClassification) else 0.02
    served = tuned.bind(old).predict_proba(new=new)
    torch.testing.assert_close(served, expected, atol=tolerance, rtol=0)


def test_a_whole_model_serves_known_rows_and_new_nodes_to_threads():
    graph = academic(num_papers=270)
    encoder, task = small_encoder(graph, num_layers=2), NodeClassification('paper')
    tuned = finetune(encoder, graph, task, max_steps=10, eval_every=10, lr=0.02)
    tuned.known_blend = 0.5
    assert tuned.known_smoothing is not None
    old, new = split_off(graph, 250)
    served = tuned.bind(old, known='train_mask')
    expected = tuned.predict_proba(old, 'val', known='train_mask')
    torch.testing.assert_close(served.predict_proba(rows='val'), expected)

    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda _: served.predict(new=new), range(6)))
    full = tuned.predict(graph, known='train_mask')[250:]
    assert all(answer.equal(full) for answer in answers)


def test_a_hub_costs_no_more_than_the_budget():
    leaves = torch.arange(1, 3 * request_batches.LEAST_EDGES)
    data = Data(torch.randn(len(leaves) + 1, 2), torch.stack([leaves, 0 * leaves]))
    data.y, data.train_idx = (data.x[:, 0] > 0).long(), leaves[:20]
    encoder = small_encoder(data, num_layers=2)
    served = finetune(encoder, data, NodeClassification(), **NETWORK).bind(data)
    sizes = []
    served._model.encoder.register_forward_pre_hook(
        lambda _, args: sizes.append(len(args[0]['node']))
    )
    served.predict(new=Data(torch.ones(1, 2), torch.tensor([[data.num_nodes], [0]])))
    assert sizes == [request_batches.LEAST_EDGES + 2]


def test_under_the_time_rule_new_nodes_only_receive():
    graph = academic()
    graph['paper'].year = torch.arange(90)
    graph[CITES].edge_index = graph[CITES].edge_index % 50
    encoder = small_encoder(graph, 'year')
    tuned = finetune(encoder, graph, NodeClassification('paper'), **NETWORK)
    old, new = split_off(graph, 86)
    new['paper'].year = graph['paper'].year[86:]
    served = tuned.bind(old)
    first = served.predict_proba(new=new)
    new['paper'].x = new['paper'].x * torch.tensor([[1], [-1], [-1], [-1]])
    assert served.predict_proba(new=new)[0].equal(first[0])


@pytest.mark.parametrize('name', ['rating', 'candidate'])
def test_edge_tasks_serve_their_rows_alone(name):
    graph = labelled_graph()
    tuned = tune(name, graph, transductive=True)
    served = tuned.bind(graph)
    assert served.predict(rows='test').equal(tuned.predict(graph)[graph[BY].test_mask])
    with pytest.raises(ValueError, match='no new'):
        served.predict(new=HeteroData())


def test_new_nodes_are_smoothed_where_every_old_answer_is_visible():
    graph, task = academic(), NeighborRanking(VENUE)
    tuned = finetune(small_encoder(graph), graph, task, **NETWORK)
    tuned.smoothing = tuned.known_smoothing = LabelSmoothing(0.01, 2)
    old, new = split_off(graph, 86)
    del old['paper'].train_mask, old['paper'].val_mask, old['paper'].test_mask
    out = tuned.bind(old).predict_proba(new=new)
    torch.testing.assert_close(out.sum(dim=1), torch.ones(4))
