from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.explain import Explainer, GNNExplainer

from torch_geometric_ndls.nn.hgt import pieces
from torch_geometric_ndls.nn.hgt.stack import HGT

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


def layer_by_layer(model, x, edges, times, attrs=None):
    hidden = {t: model.inputs[t].lin(value).tanh() for t, value in x.items()}
    for layer in model.layers:
        hidden = layer.conv(hidden, edges, times, attrs)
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
    attrs, edge_dims = {('b', 'r', 'a'): torch.randn(300, 2)}, {('b', 'r', 'a'): 2}
    model = HGT(WIDTHS, list(COUNTS), 32, num_layers, 2, edge_dims=edge_dims).eval()
    for layer in model.layers:
        torch.nn.init.normal_(layer.conv.relations['b', 'r', 'a'].edge)
    expected = layer_by_layer(model, x, edges, times, attrs)
    if output is not None:
        output = {t: torch.tensor(rows, dtype=torch.long) for t, rows in output.items()}
        expected = {t: expected[t][rows] for t, rows in output.items()}
    actual = model(x, edges, times, attrs, output=output)
    assert list(actual) == list(expected)
    assert_close(actual, expected)
    assert_close(
        gradients(actual, model, x), gradients(expected, model, x), atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize('output', [None, {'b': torch.arange(40)}])
def test_masked_rows_read_the_given_vector(output):
    x, edges, times = random_graph()
    model = HGT(WIDTHS, list(COUNTS), 16).eval()
    model.inputs['a'].mean.normal_()
    model.inputs['a'].scale.uniform_(1, 2)
    rows, token = torch.arange(1, 400, 3), torch.randn(20, requires_grad=True)
    written = x | {'a': x['a'].index_put((rows,), token)}
    expected = model(written, edges, times, output=output)
    actual = model(x, edges, times, output=output, masked={'a': (rows, token)})
    assert_close(actual, expected)
    assert_close(
        *(gradients(out, model, {'token': token}) for out in (actual, expected)),
        atol=1e-3,
        rtol=1e-3,
    )


@pytest.mark.parametrize('bf16', [False, True])
@pytest.mark.parametrize('output', [None, {'b': torch.arange(99)}])
def test_inference_in_pieces_equals_one_pass(output, bf16, monkeypatch):
    monkeypatch.setattr(pieces, 'PIECE_ROWS', 70)
    graph, model = random_graph(), HGT(WIDTHS, list(COUNTS), 16).eval()
    with torch.autocast('cpu', torch.bfloat16, enabled=bf16):
        expected = model(*graph, output=output)
        with torch.no_grad():
            actual = model(*graph, output=output)
    assert_close(actual, expected, atol=0.05 if bf16 else 1e-5, rtol=0)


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
    model.inputs['a'].mean.copy_(mean)
    model.inputs['a'].scale.copy_(scale)
    other = HGT(WIDTHS, list(COUNTS), 16).eval()
    other.load_state_dict(model.state_dict())
    kept = raw.clone()
    assert_close(other(x | {'a': raw}, edges), expected)
    rows = {'a': torch.arange(400)}
    assert_close(other(x | {'a': raw}, edges, output=rows)['a'], expected['a'])
    assert torch.equal(raw, kept)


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


def test_unknown_time_is_refused():
    x, edges, times = random_graph()
    with pytest.raises(ValueError, match="time_dict names 'A'"):
        HGT(WIDTHS, list(COUNTS), 8)(x, edges, {'A': times['a']})


@pytest.mark.parametrize('pruned', [False, True])
@pytest.mark.parametrize('size', [0, 1])
def test_types_with_one_node_or_none_and_no_edges(size, pruned):
    x, edges, times = random_graph()
    model = HGT(WIDTHS, list(COUNTS), 8).eval()
    x['alone'] = x['alone'][:size]
    output = {'alone': torch.arange(size)} if pruned else None
    expected = layer_by_layer(model, x, edges, times)['alone']
    assert_close(model(x, edges, times, output=output)['alone'], expected)
    assert_close(model({'alone': x['alone']}, {}, output=output)['alone'], expected)


@pytest.mark.parametrize('dtype', [torch.int32, torch.bool, torch.bfloat16])
def test_forms_of_features(dtype):
    x, edges, _ = random_graph()
    model = HGT(WIDTHS, list(COUNTS), 8).eval()
    x = {t: (value > 0).float() for t, value in x.items()}
    strided = {t: value.to(dtype).T.contiguous().T for t, value in x.items()}
    assert_close(model(strided, edges), model(x, edges))


def test_every_linear_map_goes_through_its_module():
    model, called = HGT(WIDTHS, list(COUNTS), 16), set()
    layers = {k: m for k, m in model.named_modules() if isinstance(m, torch.nn.Linear)}
    for layer in layers.values():
        layer.register_forward_hook(lambda module, *_: called.add(module))
    gradients = torch.autograd.grad(
        sum(z.sin().sum() for z in model(*random_graph()).values()),
        [layer.weight for layer in layers.values()],
        allow_unused=True,
    )
    used = zip(layers.values(), gradients, strict=True)
    assert (
        called == {layer for layer, gradient in used if gradient is not None} != set()
    )


class OneType(torch.nn.Module):
    def __init__(self, model, node_type):
        super().__init__()
        self.model, self.node_type = model.eval(), node_type

    def forward(self, x, edges):
        if not isinstance(x, dict):
            x, edges = {'a': x}, {('a', 'r', 'a'): edges}
        return self.model(x, edges)[self.node_type]


@pytest.mark.parametrize('is_hetero', [False, True])
def test_gnn_explainer_finds_the_edges_that_reach_a_node(is_hetero):
    path, x = torch.tensor([[0, 1, 2, 3], [1, 2, 3, 4]]), torch.randn(5, 2)
    edges = {('a', 'r', 'a'): path, ('a', 's', 'b'): path}
    model = HGT({'a': 2, 'b': 2}, list(edges)[: 1 + is_hetero], 8)
    explainer = Explainer(
        OneType(model, 'a'),
        GNNExplainer(epochs=2),
        'model',
        {
            'mode': 'multiclass_classification',
            'task_level': 'node',
            'return_type': 'raw',
        },
        edge_mask_type='object',
    )
    if is_hetero:
        found = explainer({'a': x, 'b': x}, edges, index=3)
        assert not found['s'].edge_mask.any()
        found = found['r']
    else:
        found = explainer(x, path, index=3)
    assert (found.edge_mask > 0).tolist() == [False, True, True, False]


def test_compiling_changes_nothing_and_tracing_is_refused():
    x, edges, times = random_graph()
    model = HGT(WIDTHS, list(COUNTS), 16, num_layers=1).eval()
    rows = {'b': torch.arange(9)}
    actual = torch.compile(model, backend='eager')(x, edges, times, output=rows)
    expected = model(x, edges, times, output=rows)
    assert_close(actual, expected)
    assert_close(*(gradients(out, model, {}) for out in (actual, expected)))
    one_type = OneType(HGT({'a': 20}, [('a', 'r', 'a')], 8), 'a')
    for convert in (torch.jit.trace, partial(torch.export.export, strict=False)):
        with pytest.raises(RuntimeError, match='cannot be traced or exported'):
            convert(one_type, (x['a'], edges['a', 'r', 'a']))
