"""An encoder keeps what it knows, by whichever way its weights travel."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import scatter

from tests.graphs import CITES, QUICK, VENUE, academic, same_weights, small_encoder
from torch_geometric_ndls import (
    GPTGNN,
    CosineScorer,
    HGTEncoder,
    NodeClassification,
    PrepareGraph,
    embed,
    finetune,
    pretrain,
)
from torch_geometric_ndls.graph.hetero import EDGE
from torch_geometric_ndls.nn.module_encoder import as_encoder

REV_VENUE = ('venue', 'rev_in', 'paper')
NO_STEP = {**QUICK, 'max_steps': 1, 'lr': 1e-9}


@pytest.fixture(scope='module')
def model():
    graph = academic()
    scorer = CosineScorer(16, temperature=0.3)
    encoder = small_encoder(graph, 'year')
    return pretrain(graph, 'paper', encoder=encoder, edge_decoder=scorer, **QUICK)


def citations():
    graph = academic()
    return Data(graph['paper'].x, graph[CITES].edge_index)


def with_tags(graph):
    graph['tag'].num_nodes = 2
    graph['venue', 'has', 'tag'].edge_index = torch.empty(2, 0, dtype=torch.long)
    return graph


def test_the_state_dict_carries_scales_scorers_and_seen_edges(model):
    other = academic(seed=1)
    other['paper'].x *= 100
    encoder = small_encoder(other)
    assert not encoder.trained
    encoder.load_state_dict(
        {k: v.clone() for k, v in model.encoder.state_dict().items()}
    )

    assert encoder.trained
    assert same_weights(encoder, model.encoder)
    assert encoder.scorers[REV_VENUE].temperature == 0.3
    assert encoder.seen.edges(academic(), VENUE).all()
    assert embed(encoder, other, 'paper').equal(embed(model, other, 'paper'))


def test_weights_from_a_users_own_loop_are_kept():
    graph = academic()
    encoder = small_encoder(graph)
    prepared = encoder.prepare(graph)
    encoder(prepared.x_dict, prepared.edge_index_dict)['paper'][0, 0].backward()
    torch.optim.SGD(encoder.parameters(), lr=0.1).step()
    before = embed(encoder, graph, 'paper')

    larger = with_tags(academic())
    larger['paper'].x *= 10
    with pytest.warns(UserWarning, match="New types.*'tag'"):
        pretrain(larger, 'paper', encoder=encoder, **NO_STEP)
    torch.testing.assert_close(
        embed(encoder, graph, 'paper'), before, atol=1e-4, rtol=0
    )


def test_an_untrained_encoder_gets_an_input_stage_when_it_is_trained():
    data = citations()
    data.x = 1e6 + 1000 * data.x
    encoder = HGTEncoder(PrepareGraph().fit(data), hidden_channels=16)
    x = pretrain(data, encoder=encoder, **QUICK).prepare(data).x[:, :8]
    torch.testing.assert_close(x.std(dim=0), torch.ones(8), atol=0.1, rtol=0)


def test_continued_pre_training_keeps_the_scorers(model):
    encoder = copy.deepcopy(model.encoder)
    with pytest.warns(UserWarning, match='no attributes'):
        more = pretrain(academic(), ['paper', 'author'], encoder=encoder, **NO_STEP)
    kept, old = (m.scorers[REV_VENUE].query.weight for m in (more, model))
    torch.testing.assert_close(kept, old)
    assert not old.allclose(torch.eye(16), atol=1e-4)


def test_an_untrained_layer_is_a_plain_mean():
    data = citations()
    encoder = small_encoder(data, num_layers=1).eval()
    data = encoder.prepare(data)
    own = encoder.encode_input('node', data.x)
    src, dst = data.edge_index
    mean = scatter(own[src], dst, dim_size=90, reduce='mean')
    expected = F.layer_norm((own + F.gelu(mean)) / 2, [16])
    torch.testing.assert_close(encoder(data.x, data.edge_index), expected)


@pytest.mark.parametrize('edge_inputs', [False, True])
def test_features_and_edges_are_all_that_a_pre_trained_encoder_reads(edge_inputs):
    data = citations()
    data.time = torch.arange(90)
    data.edge_time = data.edge_index.amax(dim=0) + torch.arange(90) % 7
    data.edge_attr = data.x[data.edge_index[0], :2]
    encoder = small_encoder(data)
    pretrain(data, encoder=encoder, edge_inputs=edge_inputs, **QUICK)
    prepared = encoder.prepare(data)
    z = encoder(prepared.x, prepared.edge_index)
    assert z.allclose(embed(encoder, data), atol=1e-5) != edge_inputs


def test_times_count_only_after_training_with_them():
    data, timed = citations(), citations()
    timed.time = torch.arange(90)
    data.y = timed.y = torch.arange(90) % 3
    data.train_idx = timed.train_idx = torch.arange(60)
    for graph in (data, timed):
        job = small_encoder(graph), graph, NodeClassification()
        encoder = finetune(*job, smooth_labels=False, **QUICK).encoder
        prepared = encoder.prepare(timed)
        z = encoder(prepared.x, prepared.edge_index)
        with_times = embed(encoder, timed, transductive=True)
        assert z.allclose(with_times, atol=1e-5) == (graph is data)


def test_a_homogeneous_call_honours_output_and_masked():
    data = citations()
    encoder = small_encoder(data).eval()
    data, rows = encoder.prepare(data), torch.tensor([7, 3])
    vector = torch.ones(data.num_features)
    expected = encoder(data.x.index_put((rows,), vector), data.edge_index)[rows]
    for wrap in (lambda value: value, lambda value: {'node': value}):
        options = {'output': wrap(rows), 'masked': wrap((rows, vector))}
        torch.testing.assert_close(
            encoder(data.x, data.edge_index, **options), expected
        )


def test_known_labels_start_without_effect_and_keep_the_encoder_untrained():
    graph = academic()
    encoder = small_encoder(graph)
    wider = encoder.with_edge_labels(VENUE, 3)
    assert not wider.trained
    assert wider.edge_dims == {VENUE: 3, REV_VENUE: 3}
    torch.testing.assert_close(*(embed(e, graph, 'paper') for e in (wider, encoder)))


def test_a_module_that_was_trained_in_place_is_still_known_to_have_seen_its_edges():
    data, module = citations(), GraphSAGE(8, 16, 2)
    model = pretrain(data, encoder=module, **QUICK)
    assert model.encoder.module is module
    assert model.encoder.convs is module.convs
    encoder = as_encoder(copy.deepcopy(module), data)
    assert encoder.trained
    assert EDGE in encoder.scorers
    assert encoder.seen.edges(data, EDGE).equal(model.encoder.seen.edges(data, EDGE))
    assert encoder.seen.edges(data, EDGE).float().mean() > 0.85


def test_a_bare_module_is_no_encoder_for_a_constructor():
    with pytest.raises(ValueError, match='belongs to no graph yet'):
        GPTGNN(GraphSAGE(8, 16, 2), 'node')
