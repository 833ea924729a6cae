import re
import shutil

import pandas as pd
import pytest

from tests.graphs import BY, CITES, VENUE, academic
from tests.ogb_folders import write_ogb

pytestmark = pytest.mark.examples


@pytest.fixture
def acl_root(tmp_path):
    """The four tables of a small academic graph."""
    graph, folder = academic(num_papers=900), tmp_path / 'acl'
    venues = ['acl', 'emnlp', 'naacl', 'lrec', 'wmt', 'semeval']
    tables = {
        'papers': {
            'paper': range(900),
            'year': graph['paper'].year + 10,
            'venue': [venues[venue] for venue in graph[VENUE].edge_index[1]],
            'title': graph['paper'].title,
        },
        'authors': {'author': range(300), 'name_group': graph['author'].name_group},
        'writes': dict(zip(['paper', 'author'], graph[BY].edge_index, strict=True)),
        'cites': dict(zip(['citing', 'cited'], graph[CITES].edge_index, strict=True)),
    }
    folder.mkdir()
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(folder / f'{name}.csv.gz', index=False)
    return tmp_path


def figures(text):
    return [float(number) for number in re.findall(r': (\d\.\d+)', text)]


def test_acl_paper_venue(run_example, acl_root):
    out = run_example('acl_paper_venue.py', root=acl_root, steps=2)
    assert [0 < mrr <= 1 for mrr in figures(out)] == [True, True]


def test_imdb(run_example, real_data):
    out = run_example('imdb.py', root=real_data('IMDB').parent, steps=2, epochs=2)
    assert min(figures(out)) > 0.38


def test_own_tables(run_example, real_data):
    root = real_data('MovieTweetings').parent
    assert 'ndcg' in run_example('own_tables.py', root=root, steps=1)
    assert (root / 'history.png').exists()


def test_ogb_mag(run_example, tmp_path):
    write_ogb('ogbn-mag', tmp_path)
    out = run_example('ogb_mag.py', root=tmp_path, steps=10)
    assert [accuracy > 0.4 for accuracy in figures(out)] == [True, True]


def test_step_benchmark(run_example, acl_root):
    script = 'benchmarks/pretraining_step.py'
    out = run_example(script, root=acl_root, graphs='ACL', turns=2)
    assert out.count('ms a step') == 2


def test_ratings(run_example, real_data):
    out = run_example('ratings.py', root=real_data('MovieTweetings').parent, steps=1)
    assert 1 < figures(out)[0] < 1.7


@pytest.mark.parametrize('job', ['serving', 'ranking'])
def test_fine_tuned_speed_benchmark(run_example, job):
    out = run_example('benchmarks/finetuned_speed.py', job=job, nodes=400)
    assert 'Peak memory' in out


def test_own_task(run_example, tmp_path):
    assert 'log_likelihood' in run_example('own_task.py', root=tmp_path, steps=2)


def test_accuracy_benchmark(run_example, acl_root, real_data):
    shutil.copytree(real_data('MovieTweetings'), acl_root / 'MovieTweetings')

    def rows(**options):
        script = 'benchmarks/gpt_gnn/run.py'
        return run_example(script, root=acl_root, steps=1, seeds=1, **options)

    every_method = rows(problems='venue-time')
    assert every_method.count('venue-time |') == 11
    assert rows(problems='venue-time') == every_method
    for problem in ('author-field', 'ratings'):
        assert '| simple | ' in rows(problems=problem, methods='simple')


def test_distributed_pretraining(run_example, real_data, monkeypatch):
    one_rank = {'RANK': '0', 'LOCAL_RANK': '0', 'WORLD_SIZE': '1'}
    for name, value in {
        **one_rank,
        'MASTER_ADDR': '127.0.0.1',
        'MASTER_PORT': '0',
    }.items():
        monkeypatch.setenv(name, value)
    root = real_data('MovieTweetings').parent
    assert 'val_loss' in run_example('distributed_pretraining.py', root=root, steps=1)
    assert (root / 'movie_model' / 'manifest.json').exists()
