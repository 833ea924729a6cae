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
from torch_geometric_ndls import (
    GPTGNN,
    CandidateRanking,
    NeighborRanking,
    finetune,
    pretrain,
)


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
    proba = tuned.predict_proba(graph)
    assert proba.shape == (90, graph[edge_type[2]].num_nodes)
    torch.testing.assert_close(proba.sum(dim=1), torch.ones(90))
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
    graph[VENUE].edge_index = graph[VENUE].edge_index.flip(1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter('always')
        encoder = GPTGNN.load(tmp_path).encoder
        tuned = finetune(encoder, graph, NeighborRanking(VENUE), **QUICK)
    assert any('inflated' in str(w.message) for w in caught) == bool(leaked)
    for split in ('val', 'test'):
        with (
            pytest.raises(ValueError, match='max_time')
            if split in leaked
            else nullcontext()
        ):
            tuned.evaluate(graph, split)
