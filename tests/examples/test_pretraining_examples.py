import pytest

pytestmark = pytest.mark.examples


def test_own_objective(run_example):
    assert 'torch.Size([34, 128])' in run_example('own_objective.py')


def test_embedding_benchmark(run_example, real_data, tmp_path):
    options = {'graphs': 'Cora', 'max_nodes': 300, 'seeds': 1, 'steps': 2}
    root = real_data('Planetoid').parent
    out = run_example('benchmarks/embeddings.py', root=root, models=tmp_path, **options)
    assert out.count('Cora') == 3


def test_memory_benchmark(run_example):
    assert 'GB added' in run_example(
        'benchmarks/embedding_memory.py', nodes=500, width=8
    )


def test_encoder_variants(run_example, real_data):
    options = {'graphs': 'Cora', 'max_nodes': 300, 'steps': 2}
    root = real_data('Planetoid').parent
    out = run_example('benchmarks/encoder_variants.py', root=root, **options)
    assert out.count('Cora') == 6


def test_the_benchmark_of_all_calls(run_example, real_data):
    root = real_data('Planetoid').parent
    options = {'root': root, 'graphs': 'Cora', 'max_nodes': 600, 'steps': 2}
    rows = run_example('benchmarks/all_calls.py', **options).splitlines()[2:]
    assert len(rows) == 8 and all(float(row.split('|')[-2]) > 0 for row in rows)


@pytest.mark.parametrize('name', ['Cora', 'IMDB'])
def test_the_benchmark_of_an_own_loop(name, run_example, real_data, tmp_path):
    options = {'graphs': name, 'max_nodes': 300, 'seeds': 1, 'steps': 2}
    real_data('IMDB')
    root = real_data('Planetoid').parent
    out = run_example('benchmarks/own_loop.py', root=root, models=tmp_path, **options)
    assert all(0 < float(cell) <= 100 for cell in out.split()[-3:])
