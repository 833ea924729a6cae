import copy
import warnings
from contextlib import nullcontext

import pytest
import torch

from tests.graphs import (
    BY,
    CITES,
    QUICK,
    VENUE,
    academic,
    pairs,
    same_weights,
    small_encoder,
)
from tests.tasks.problems import TASKS, labelled_graph, proba, tune
from torch_geometric_ndls import (
    GPTGNN,
    CandidateRanking,
    NeighborRanking,
    finetune,
    pretrain,
    transfer_split,
)
from torch_geometric_ndls.sampler.batch import whole_batch


def visible_papers(graph, time_attr):
    visible = NeighborRanking(VENUE).setup(graph, small_encoder(graph, time_attr))
    assert (
        visible['venue', 'rev_in', 'paper']
        .edge_index.flip(0)
        .equal(visible[VENUE].edge_index)
    )
    return torch.isin(torch.arange(90), visible[VENUE].edge_index[0])


def test_only_history_and_training_edges_are_visible():
    graph = academic()
    papers = graph['paper']
    papers.train_mask &= torch.arange(90) % 4 == 0
    assert visible_papers(graph, 'year').equal((papers.year < 2003) | papers.train_mask)
    assert visible_papers(graph, None).equal(papers.train_mask)
    papers.known_mask = (papers.year == 2001) | papers.test_mask
    assert visible_papers(graph, 'year').equal(
        (papers.year == 2001) | papers.train_mask
    )


def test_parallel_relations_are_hidden_unless_kept():
    graph, submitted = academic(), ('paper', 'submitted_to', 'venue')
    graph[submitted].edge_index = graph[VENUE].edge_index
    encoder = small_encoder(graph)
    for keep, count in (([], 27), ([submitted], 90)):
        visible = NeighborRanking(VENUE, keep).setup(graph, encoder)
        assert visible[submitted].num_edges == count


def test_the_head_starts_from_the_pre_trained_scorer():
    graph = academic()
    model = pretrain(
        graph, 'paper', encoder=small_encoder(graph, 'year'), max_time=2005, **QUICK
    )
    task = NeighborRanking(VENUE)
    task.setup(graph, model.encoder)
    scorer = model.scorers['venue', 'rev_in', 'paper']
    assert same_weights(task.scorer, scorer)
    assert task.scorer is not scorer


@pytest.mark.parametrize('edge_type', [BY, CITES])
def test_several_answers_per_node(edge_type):
    graph = academic()
    tuned = finetune(small_encoder(graph), graph, NeighborRanking(edge_type), **QUICK)
    shares = tuned.predict_proba(graph)
    assert shares.shape == (90, graph[edge_type[2]].num_nodes)
    torch.testing.assert_close(shares.sum(dim=1), torch.ones(90))
    assert 0 < tuned.evaluate(graph)['ndcg'] < 1


def test_only_queries_with_a_visible_answer_and_rival_are_scored():
    graph = academic(num_papers=135)
    papers, (paper, author) = graph['paper'], graph[BY].edge_index
    task = CandidateRanking(BY, group_attr='name_group')
    tuned = finetune(small_encoder(graph), graph, task, **QUICK)

    seen = set(author[papers.train_mask[paper]].tolist())
    queries = author[papers.test_mask[paper]].tolist()
    scored = [a in seen and any(b // 3 == a // 3 for b in seen - {a}) for a in queries]
    assert 0 < sum(scored) < len(scored)
    assert tuned.evaluate(graph)['share'] == pytest.approx(sum(scored) / len(scored))
    for row, candidate in pairs(tuned.predict_proba(graph).indices()):
        assert candidate in seen
        assert candidate // 3 == author[row] // 3


def test_listed_candidates_equal_groups():
    graph = academic()
    author = graph[BY].edge_index[1, :, None]
    graph[BY].rivals = author // 3 * 3 + (author + torch.tensor([1, 2])) % 3
    first, second = (
        finetune(small_encoder(graph), graph, CandidateRanking(BY, **given), **QUICK)
        for given in ({'group_attr': 'name_group'}, {'candidates_attr': 'rivals'})
    )
    assert first.evaluate(graph) == pytest.approx(second.evaluate(graph))
    with pytest.raises(ValueError, match='exactly one'):
        CandidateRanking(BY)


@pytest.mark.parametrize(
    ('max_time', 'leaked'), [(None, {'val', 'test'}), (2006, {'val'}), (2005, set())]
)
def test_answers_that_pre_training_saw_are_never_scored(max_time, leaked, tmp_path):
    graph = academic()
    encoder = small_encoder(graph, 'year')
    pretrain(graph, 'paper', encoder=encoder, max_time=max_time, **QUICK).save(tmp_path)
    graph[VENUE].edge_index = graph[VENUE].edge_index.flip(1)[:, 2:]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter('always')
        # Neither a few lost edges nor a fine-tuning in between hide what was seen.
        between = finetune(GPTGNN.load(tmp_path), graph, TASKS['own node'], **QUICK)
        tuned = finetune(between, graph, NeighborRanking(VENUE), **QUICK)
    assert any('inflated' in str(w.message) for w in caught) == bool(leaked)
    for split in ('val', 'test'):
        with (
            pytest.raises(ValueError, match='max_time')
            if split in leaked
            else nullcontext()
        ):
            tuned.evaluate(graph, split)


def test_seen_answers_are_recognised_in_a_renumbered_part_but_no_other_graph():
    graph, task = academic(num_papers=270), NeighborRanking(VENUE)
    past, _ = transfer_split(graph, 'paper', field=torch.arange(270) % 7 == 0)
    model = pretrain(past, 'paper', encoder=small_encoder(past), **QUICK)
    with pytest.warns(UserWarning, match='inflated'):
        task.setup(graph, model)
    with warnings.catch_warnings(action='error'):
        task.setup(academic(seed=1, num_papers=270), model)


def test_answers_that_an_earlier_fine_tuning_learned_are_never_scored():
    graph = labelled_graph()
    first, papers = tune('neighbor', graph), graph['paper']
    papers.train_mask, papers.test_mask = papers.year < 2003, papers.train_mask
    del papers.val_mask
    with pytest.raises(ValueError, match='inflated'):
        first.evaluate(graph)


@pytest.mark.parametrize('name', ['neighbor', 'candidate'])
def test_a_training_row_does_not_see_its_own_answer(name):
    graph = labelled_graph()
    encoder = small_encoder(graph, 'year').eval()
    changed = torch.arange(90) == 30

    def logits(graph):
        task = copy.deepcopy(TASKS[name])
        visible = task.setup(graph, encoder, transductive=True)
        rows = torch.tensor([30])  # A paper, and its first authorship.
        assert task.data.is_visible(task.data.owners(rows)).all()
        batch = task.hide(whole_batch(visible), rows)
        z_dict = encoder(batch.x_dict, batch.edge_index_dict)
        return task(z_dict, batch.n_id_dict, rows).logits

    other = labelled_graph((name, changed))
    torch.testing.assert_close(logits(graph), logits(other), atol=1e-3, rtol=0)


def test_predictions_do_not_depend_on_node_numbers():
    graph = labelled_graph()
    model = tune('neighbor', graph, transductive=True, smooth_labels=False)
    order = torch.randperm(90, generator=torch.Generator().manual_seed(0))
    del graph['paper'].title
    other = graph.subgraph({'paper': order})
    torch.testing.assert_close(proba(model, other), proba(model, graph)[order])


def test_pairs_are_scored_as_in_the_ranking():
    graph = labelled_graph()
    model = tune('neighbor', graph, smooth_labels=False)
    every = torch.cartesian_prod(torch.arange(27, 90), torch.arange(6)).t()
    logits = model.score_pairs(graph, every).view(-1, 6)
    expected = proba(model, graph, rows=torch.arange(27, 90))
    torch.testing.assert_close(logits.softmax(dim=1), expected)


def test_no_later_node_is_a_candidate():
    graph = academic()
    encoder, year = small_encoder(graph, 'year'), graph['paper'].year
    tuned = finetune(encoder, graph, NeighborRanking(CITES), **QUICK)
    shares = tuned.predict_proba(graph, 'val')
    assert not shares[year[graph['paper'].val_mask, None] < year].any()


def test_many_candidates_are_not_smoothed(monkeypatch):
    graph = labelled_graph()
    assert tune('neighbor', graph).smoothing is not None
    module = 'torch_geometric_ndls.inference.label_smoothing'
    monkeypatch.setattr(f'{module}.MANY_COLUMNS', 5)
    monkeypatch.setattr(f'{module}.MAX_SCORES_OF_MANY', 90 * 6 - 1)
    with pytest.warns(UserWarning, match='Label smoothing is skipped.* 540 scores'):
        assert tune('neighbor', graph).smoothing is None
