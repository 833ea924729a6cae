"""What `PrepareGraph` makes of features, with and without its input stage."""

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.datasets import IMDB, KarateClub
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import scatter

from tests.graphs import BY, CITES, QUICK, VENUE, academic, small_encoder
from torch_geometric_ndls import GPTGNN, PrepareGraph, embed, pretrain
from torch_geometric_ndls.graph.hetero import read_graph

REV_BY = ('author', 'rev_by', 'paper')


def with_author_features(make, width=8):
    graph = academic()
    generator = torch.Generator().manual_seed(0)
    graph['paper'].x = torch.rand(90, width, generator=generator) ** 8
    paper, author = graph[BY].edge_index = graph[BY].edge_index.unique(dim=1)
    graph['author'].x = make(scatter(graph['paper'].x[paper], author, reduce='mean'))
    return graph


@pytest.mark.parametrize(
    ('make', 'width'),
    [
        (lambda mean: mean, 1),
        (lambda mean: mean.half(), 8),
        (lambda mean: mean[:, 5:], 40),
        (lambda mean: mean[:, 3:-4], 40),
        (lambda mean: torch.cat([torch.rand(30, 1), mean, mean[:, :1] * 0], 1), 8),
        (F.normalize, 40),
    ],
)
def test_means_of_neighbours_are_replaced_unasked(make, width):
    graph = with_author_features(make, width)
    with pytest.warns(UserWarning, match=r"\['author'\] are means of .*'paper'"):
        assert PrepareGraph().fit(graph).replaced == ['author']
    assert PrepareGraph(replace_features=[])(graph)['author'].x.equal(
        graph['author'].x.float()
    )


@pytest.mark.parametrize('width', [1, 8, 40])
@pytest.mark.parametrize('noise', [0, 0.1])
def test_features_that_only_resemble_the_neighbours_stay(width, noise):
    torch.manual_seed(0)
    graph, topics = academic(on_topic=1), torch.randn(3, width)
    for node_type, count in (('paper', 90), ('author', 30)):
        graph[node_type].x = topics[torch.arange(count) % 3].clone()
    graph['paper'].x += noise * torch.randn(90, width)
    assert PrepareGraph().fit(graph).replaced == []


def test_means_are_found_although_the_cut_off_removes_their_papers():
    graph = with_author_features(lambda mean: mean)
    with pytest.warns(UserWarning, match='are means of'):
        model = pretrain(graph, 'paper', time_attr='year', max_time=2002, **QUICK)
    assert model.prepare.replaced == ['author']


@pytest.mark.parametrize('split_labels', [False, True])
def test_means_are_found_although_most_links_are_only_listed(split_labels):
    torch.manual_seed(0)
    graph = HeteroData()
    graph['paper'].x = torch.randn(200, 20)
    paper, author = graph[BY].edge_index = (torch.rand(200, 80) < 0.1).nonzero().T
    graph['author'].x = scatter(graph['paper'].x[paper], author, reduce='mean')
    train, _, _ = RandomLinkSplit(
        0.05, 0.05, edge_types=BY, disjoint_train_ratio=0.6, split_labels=split_labels
    )(graph)
    with pytest.warns(UserWarning, match='are means of'):
        assert PrepareGraph().fit(train).replaced == ['author']


def test_the_labels_of_listed_pairs_are_no_edge_attribute():
    data = Data(torch.randn(40, 3), torch.ones(40, 40).triu(1).nonzero().T[:, ::7])
    train, _, _ = RandomLinkSplit(add_negative_train_samples=False)(data)
    assert len(train.edge_label) == train.num_edges
    prepared = PrepareGraph()(train)
    assert prepared.num_edges == 2 * train.num_edges
    assert prepared.edge_label.equal(train.edge_label)


def test_only_an_index_of_pairs_takes_an_attribute_from_the_edges():
    data = Data(torch.randn(4, 2), torch.tensor([[0, 1, 2], [1, 2, 3]]))
    data.edge_kind, data.edge_kind_index = torch.rand(3), torch.arange(3)
    assert PrepareGraph()(data).edge_kind.equal(data.edge_kind.repeat(2))


def test_narrow_integers_in_n_id_change_nothing():
    data, narrow = KarateClub()[0], KarateClub()[0]
    narrow.n_id = torch.arange(34, dtype=torch.int16)
    assert embed(pretrain(narrow, **QUICK), data).equal(
        embed(pretrain(data, **QUICK), data)
    )


def test_sparse_ids_are_refused_where_each_would_get_a_vector():
    data = Data(edge_index=KarateClub()[0].edge_index, num_nodes=34)
    data.n_id = torch.arange(34) + 10**9
    with pytest.raises(ValueError, match='each id would get a vector'):
        pretrain(data, **QUICK)


def test_many_relations_share_the_columns_of_a_graph_without_features():
    torch.manual_seed(0)
    graph = HeteroData({'thing': {'num_nodes': 200}})
    for number in range(64):
        graph['thing', str(number), 'thing'].edge_index = torch.randint(200, (2, 20))
    x = PrepareGraph(input_stage=True)(graph)['thing'].x
    assert x.shape == (200, 128 * (64 + 1)) and x.isfinite().all()


def test_a_batch_of_prepared_graphs_is_embedded_graph_by_graph():
    data = KarateClub()[0]
    model = pretrain(data, **QUICK)
    batch = Batch.from_data_list([model.prepare(data)] * 2)
    expected = embed(model, data).repeat(2, 1)
    torch.testing.assert_close(embed(model, batch), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize('ids', [list(map(str, range(34))), torch.arange(34) + 10**12])
def test_a_databases_ids_in_n_id_are_refused(ids):
    data = KarateClub()[0].update({'n_id': ids})
    with pytest.raises(ValueError, match='n_id is read as row numbers'):
        pretrain(data, **QUICK)


def test_an_own_loop_is_told_how_to_add_a_node_type():
    graph = academic()
    encoder = pretrain(graph, 'paper', encoder=small_encoder(graph), **QUICK).encoder
    graph['grant'].x = torch.randn(5, 2)
    graph['grant', 'funds', 'paper'].edge_index = torch.arange(5).repeat(2, 1)
    prepared = encoder.prepare(graph)
    with pytest.raises(ValueError, match=r"\['grant'\].*encoder.adapt"):
        encoder(prepared.x_dict, prepared.edge_index_dict)
    with pytest.warns(UserWarning, match='untrained weights'):
        encoder.adapt(graph)
    prepared = encoder.prepare(graph)
    assert len(encoder(prepared.x_dict, prepared.edge_index_dict)['grant']) == 5


def test_the_means_of_imdb_are_found(real_data):
    with pytest.warns(UserWarning, match='are means of'):
        prepare = PrepareGraph().fit(IMDB(str(real_data('IMDB')))[0])
    assert sorted(prepare.replaced) == ['actor', 'director']


def test_the_movies_of_a_thinned_imdb_are_not_taken_for_means(real_data):
    graph = IMDB(str(real_data('IMDB')))[0]
    graph = graph.edge_type_subgraph([t for t in graph.edge_types if t[2] == 'movie'])
    torch.manual_seed(0)
    kept = {t: torch.rand(edges.num_edges) < 0.6 for t, edges in graph.edge_items()}
    with pytest.warns(UserWarning, match='are means of'):
        prepare = PrepareGraph().fit(graph.edge_subgraph(kept))
    assert sorted(prepare.replaced) == ['actor', 'director']


def test_fit_returns_the_transform_itself_and_starts_afresh():
    prepare, graph = PrepareGraph(input_stage=True), academic()
    assert prepare.fit(graph) is prepare
    graph['paper'].x = graph['paper'].x[:, :5]
    assert prepare.fit(graph).schema.given == {'paper': 5}


def test_the_stage_is_applied_once_and_followed_by_log_degrees():
    graph = academic()
    graph['paper'].x = 1000 + 50 * graph['paper'].x
    prepare = PrepareGraph(input_stage=True).fit(graph)
    x = prepare(graph)['paper'].x
    torch.testing.assert_close(x[:, :8].std(dim=0), torch.ones(8), atol=0.1, rtol=0)
    assert x[:, 8].expm1().round().eq(2).all()
    torch.testing.assert_close(prepare(prepare(graph)).x_dict, prepare(graph).x_dict)


def test_an_outlier_or_a_gap_changes_little_for_other_nodes():
    graph = academic()
    expected = PrepareGraph(input_stage=True)(graph)['paper'].x
    graph['paper'].x[0, :2] = torch.tensor([1e12, torch.nan])
    out = PrepareGraph(input_stage=True)(graph)
    assert all(x.isfinite().all() for x in out.x_dict.values())
    for column in (0, 1):
        both = torch.stack([out['paper'].x[1:, column], expected[1:, column]])
        assert both.corrcoef()[0, 1] > 0.99
        assert both[0].std() > 0.45


def test_a_column_that_was_constant_starts_silent_and_can_be_learned():
    graph = academic()
    graph['paper'].x[:, 0] = 0
    encoder = pretrain(graph, 'paper', encoder=small_encoder(graph), **QUICK).encoder
    before = embed(encoder, graph, 'paper')
    graph['paper'].x[:, 0] = torch.linspace(0, 5000, 90)
    torch.testing.assert_close(embed(encoder, graph, 'paper'), before)

    tuned = encoder.fitted_to(graph)
    assert tuned.prepare(graph)['paper'].x[:, 0].std() == pytest.approx(1, abs=0.1)
    assert F.cosine_similarity(embed(tuned, graph, 'paper'), before).min() > 0.9


@pytest.mark.parametrize('attr', ['edge_weight', 'edge_attr'])
def test_edge_weights_and_features_are_learned_from_and_saved(attr, tmp_path):
    torch.manual_seed(0)
    graph = academic()
    graph[BY][attr] = torch.rand((180,) if attr == 'edge_weight' else (180, 3))
    model = pretrain(graph, 'paper', encoder=small_encoder(graph), **QUICK)
    prepared = model.prepare(graph)
    assert prepared[REV_BY].edge_input.equal(prepared[BY].edge_input)
    z = embed(model, graph, 'paper')
    x, edges = prepared.x_dict, prepared.edge_index_dict
    own_loop = model.encoder(x, edges, None, prepared.edge_input_dict)['paper']
    torch.testing.assert_close(own_loop, z)

    model.save(tmp_path)
    assert embed(GPTGNN.load(tmp_path), graph, 'paper').equal(z)
    graph[BY][attr] = graph[BY][attr].flip(0)
    assert not embed(model, graph, 'paper').allclose(z, atol=1e-4)
    del graph[BY][attr]
    with pytest.raises(ValueError, match=f"'by'.*{attr} is missing"):
        embed(model, graph, 'paper')
    more = pretrain(graph, 'paper', encoder=model.encoder, **QUICK)
    assert embed(more, graph, 'paper').isfinite().all()


def featureless(seed=0, num_papers=270):
    graph, source = HeteroData(), academic(seed, num_papers)
    for edge_type in (BY, CITES, VENUE):
        graph[edge_type].edge_index = source[edge_type].edge_index
    graph['paper'].num_nodes = num_papers
    return graph


@pytest.mark.filterwarnings('ignore:.*has no attributes')
def test_a_graph_without_features_is_read_by_its_structure(tmp_path):
    graph = featureless()
    pretrain(graph, 'paper', encoder=small_encoder(graph), **QUICK).save(tmp_path)
    model = GPTGNN.load(tmp_path)
    # A new paper by the authors of paper 0, in its venue.
    graph['paper'].num_nodes += 1
    for edge_type in (BY, VENUE):
        index = graph[edge_type].edge_index
        new = index[:, index[0] == 0] + torch.tensor([[270], [0]])
        graph[edge_type].edge_index = torch.cat([index, new], dim=1)
    z, topic = embed(model, graph, 'paper'), torch.arange(271) % 3
    centres = scatter(z[:30], topic[:30], reduce='mean')
    right = torch.cdist(z, centres).argmin(dim=1) == topic
    assert right.float().mean() > 0.8
    assert right[-1]

    # A task may hide most of it.
    visible = featureless()
    for store in visible.edge_stores:
        store.edge_index = store.edge_index[:, :20]
    tuned = model.encoder.fitted_to(visible, whole=read_graph(graph))
    assert embed(tuned, graph, 'paper').equal(z)

    other = featureless(seed=1)
    other[VENUE].edge_index[1] = torch.arange(270) // 45
    with pytest.raises(ValueError, match='other edges or other node ids'):
        embed(model, other, 'paper')
    with pytest.warns(UserWarning, match='edges of another graph'):
        assert embed(model.encoder.fitted_to(other), other, 'paper').isfinite().all()
