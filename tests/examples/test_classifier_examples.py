import re

import pytest
import torch

pytestmark = pytest.mark.examples


@pytest.fixture
def benchmark(run_example, real_data, tmp_path):
    """Runs a benchmark at a small size, and returns the rows of its tables."""

    def run(script, entry, graph):
        root = real_data(entry).parents[entry.count('/')]
        sizes = {'seeds': 1, 'epochs': 2, 'configs': 1, 'nodes': 450}
        folders = {'root': root, 'cache': tmp_path, 'figures': tmp_path}
        script = f'benchmarks/ndls/{script}.py'
        out = run_example(script, datasets=graph, **sizes, **folders)
        return [line for line in out.splitlines() if re.match(r'\|.*\d\.\d', line)]

    threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(threads)


def test_ndls_classifier(run_example, real_data):
    root = real_data('Planetoid/Cora').parents[1]
    out = run_example('ndls_classifier.py', root=root, epochs=10, trees=5)
    assert [float(x) > 0.4 for x in re.findall(r': (0\.\d{3})\n', out)] == [True] * 3
    assert (root / 'hops.png').exists()


def test_serve(run_example, real_data):
    out = run_example('serve.py', root=real_data('Planetoid/Cora').parents[1])
    assert re.fullmatch(r'Classes: \[\d, \d\]\nClasses: \[\d\]\n', out)


@pytest.mark.parametrize('script', ['industrial', 'request_speed'])
def test_generated_graphs(run_example, script):
    out = run_example(f'benchmarks/ndls/{script}.py', nodes=3000, classes=3)
    assert re.search(r'[Aa]ccuracy.*: \d+\.\d%', out)


def test_citation_resumes_from_its_cache(benchmark, tmp_path):
    rows = benchmark('citation', 'Planetoid/PubMed', 'PubMed')
    assert len(rows) == 19
    assert (tmp_path / 'ndls-time.png').exists()
    assert benchmark('citation', 'Planetoid/PubMed', 'PubMed') == rows


@pytest.mark.parametrize(
    ('script', 'entry', 'graph', 'rows'),
    [
        ('depth', 'Planetoid/PubMed', 'PubMed', 3),
        ('trees', 'Planetoid/PubMed', 'PubMed', 2),
        ('thinning', 'Planetoid/PubMed', 'PubMed', 6),
        ('fit_time', 'Planetoid/PubMed', 'PubMed', 1),
        ('inductive', 'Amazon/Photo', 'Photo', 4),
        ('learned_depth', 'Planetoid/PubMed', 'PubMed', 2),
        ('defaults', 'minesweeper.npz', 'Minesweeper', 1),
        ('defaults', 'aminer.npz', 'AMiner', 1),
    ],
)
def test_tables(benchmark, script, entry, graph, rows):
    assert len(benchmark(script, entry, graph)) == rows


def test_churn(run_example, real_data):
    out = run_example('churn.py', root=real_data('MovieTweetings').parent, users=400)
    assert float(out.split()[-1]) > 0.6


def test_tables_benchmark(run_example):
    assert '2,000 events' in run_example('benchmarks/tables.py', events=2000)
