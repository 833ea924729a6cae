import pytest
import torch
from torch.testing import assert_close

from torch_geometric_ndls.nn import hgt
from torch_geometric_ndls.nn.dropout import fast_dropout
from torch_geometric_ndls.nn.hgt import HGT
from torch_geometric_ndls.nn.linear import linear

SIZES = {'a': 400, 'b': 150, 'c': 4, 'alone': 2}
WIDTHS = {'a': 20, 'b': 3, 'c': 1, 'alone': 5}
COUNTS = {
    ('a', 'r', 'b'): 300,
    ('b', 'r', 'a'): 300,
    ('a', 'r', 'a'): 200,
    ('c', 'r', 'b'): 9,
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def random_graph():
    x = {t: torch.randn(n, WIDTHS[t]) for t, n in SIZES.items()}
    edges = {
        (s, r, d): torch.stack([torch.randint(SIZES[t], (count,)) for t in (s, d)])
        for (s, r, d), count in COUNTS.items()
    }
    return x, edges, {'a': 50 * torch.rand(SIZES['a'], dtype=torch.float64)}


def layer_by_layer(model, x, edges, times):
    hidden = {t: model.inputs[t].lin(value).tanh() for t, value in x.items()}
    for layer in model.layers:
        hidden = layer.conv(hidden, edges, times)
        hidden = {t: layer.norms[t](value) for t, value in hidden.items()}
    return hidden


def gradients(out, model, x):
    loss = sum(value.sin().sum() for value in out.values())
    leaves = [*model.parameters(), *x.values()]
    return torch.autograd.grad(loss, leaves, materialize_grads=True)


@pytest.mark.parametrize('num_layers', [1, 2, 3])
@pytest.mark.parametrize(
    'output',
    [
        None,
        {'a': [7, 399, 7, 0]},
        {'b': range(149, 0, -1), 'alone': [1], 'a': range(0, 400, 3)},
        {'c': [2], 'a': []},
    ],
)
def test_rows_equal_those_of_the_whole_graph(output, num_layers):
    x, edges, times = random_graph()
    x = {t: value.requires_grad_() for t, value in x.items()}
    model = HGT(WIDTHS, list(COUNTS), 32, num_layers, heads=2).eval()
    expected = layer_by_layer(model, x, edges, times)
    if output is not None:
        output = {t: torch.tensor(rows, dtype=torch.long) for t, rows in output.items()}
        expected = {t: expected[t][rows] for t, rows in output.items()}
    actual = model(x, edges, times, output=output)
    assert list(actual) == list(expected)
    assert_close(actual, expected)
    assert_close(
        gradients(actual, model, x), gradients(expected, model, x), atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize('output', [None, {'b': torch.arange(40)}])
def test_masked_rows_read_the_given_vector(output, monkeypatch):
    x, edges, times = random_graph()
    model = HGT(WIDTHS, list(COUNTS), 16).eval()
    model.set_input_stats('a', torch.randn(20), 1 + torch.rand(20))
    rows, token = torch.arange(1, 400, 3), torch.randn(20, requires_grad=True)
    written = x | {'a': x['a'].index_put((rows,), token)}
    expected = model(written, edges, times, output=output)
    monkeypatch.setattr(hgt, 'INPUT_ROWS', 50)
    actual = model(x, edges, times, output=output, masked={'a': (rows, token)})
    assert_close(actual, expected)
    assert_close(
        *(gradients(out, model, {'token': token}) for out in (actual, expected)),
        atol=1e-3,
        rtol=1e-3,
    )


def test_rows_out_of_reach_are_never_read():
    model = HGT({'a': 2}, [('a', 'r', 'a')], 8, num_layers=2)
    x = torch.randn(300, 2)
    x[:297] = torch.nan
    path = {('a', 'r', 'a'): torch.stack([torch.arange(299), torch.arange(1, 300)])}
    model({'a': x}, path, output={'a': torch.tensor([299])})['a'].sum().backward()
    used = [p.grad for p in model.parameters() if p.grad is not None]
    assert used and all(gradient.isfinite().all() for gradient in used)


@pytest.mark.parametrize('dtype', [torch.float16, torch.float32, torch.float64])
def test_input_statistics(dtype):
    x, edges, _ = random_graph()
    model = HGT(WIDTHS, list(COUNTS), 16).eval()
    mean, scale = 30 * torch.randn(20), 1 + torch.rand(20)
    raw = (x['a'] * scale + mean).to(dtype)
    expected = model(x | {'a': ((raw.double() - mean) / scale).float()}, edges)
    model.set_input_stats('a', mean, scale)
    other = HGT(WIDTHS, list(COUNTS), 16).eval()
    other.load_state_dict(model.state_dict())
    kept = raw.clone()
    assert_close(other(x | {'a': raw}, edges), expected)
    rows = {'a': torch.arange(400)}
    assert_close(other(x | {'a': raw}, edges, output=rows)['a'], expected['a'])
    assert torch.equal(raw, kept)
    with pytest.raises(ValueError, match='positive scale'):
        model.set_input_stats('a', mean, 0 * scale)


def test_training_follows_the_global_seed():
    x, edges, times = random_graph()
    model = HGT(WIDTHS, list(COUNTS), 16)
    results = []
    for value in (1, 1, 2):
        torch.manual_seed(value)
        results.append(model(x, edges, times)['a'])
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])


def test_bfloat16_autocast():
    x, edges, times = random_graph()
    model = HGT(WIDTHS, list(COUNTS), 32).eval()
    rows = {'a': torch.arange(200)}
    with torch.autocast('cpu', dtype=torch.bfloat16):
        out = model(x, edges, times, output=rows)
    assert_close(out, model(x, edges, times, output=rows), atol=0.1, rtol=0)
    out['a'].sin().sum().backward()
    assert model.inputs['b'].lin.weight.grad.abs().sum() > 0


@pytest.mark.parametrize(
    ('output', 'message'),
    [
        ({'a': torch.tensor([400])}, 'outside the 400'),
        ({'b': torch.tensor([-1])}, 'outside the 150'),
        ({'c': torch.ones(4, dtype=torch.bool)}, 'integer row numbers'),
        ({'d': torch.tensor([0])}, 'none of the types'),
    ],
)
def test_bad_output(output, message):
    with pytest.raises(ValueError, match=message):
        HGT(WIDTHS, list(COUNTS), 8)(*random_graph(), output=output)


def test_dropout_is_unbiased_in_every_column():
    out = fast_dropout(torch.ones(20_001, 4), 0.2)
    assert_close((out == 0).float().mean(0), torch.full((4,), 0.2), atol=0.01, rtol=0)
    assert_close(out.max(), torch.tensor(1.25), atol=1e-4, rtol=0)


@pytest.mark.parametrize('rows', [5, 128, 1000])
def test_linear_equals_torch(rows):
    inputs = [torch.randn(*s, requires_grad=True) for s in ((rows, 7), (9, 7), (9,))]
    actual, expected = linear(*inputs), torch.nn.functional.linear(*inputs)
    assert_close(actual, expected)
    assert_close(
        torch.autograd.grad(actual.sin().sum(), inputs),
        torch.autograd.grad(expected.sin().sum(), inputs),
        atol=1e-3,
        rtol=1e-4,
    )
