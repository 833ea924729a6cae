import copy
import math

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.explain.algorithm.utils import clear_masks, set_hetero_masks
from torch_geometric.utils import to_torch_csr_tensor

from torch_geometric_ndls.nn.hgt import attention
from torch_geometric_ndls.nn.hgt.conv import HGTConv

SIZES = {'a': 150, 'b': 37, 'c': 3}
AB, BA, AA, CA, AC = EDGE_TYPES = [
    ('a', 'r', 'b'),
    ('b', 'r', 'a'),
    ('a', 's', 'a'),
    ('c', 'r', 'a'),
    ('a', 'r', 'c'),
]
METADATA = list(SIZES), EDGE_TYPES


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def random_graph(widths, dtype=torch.float32):
    widths = widths if isinstance(widths, dict) else dict.fromkeys(SIZES, widths)
    x = {t: torch.randn(n, widths[t], dtype=dtype) for t, n in SIZES.items()}
    edges = {
        (s, r, d): torch.stack([torch.randint(SIZES[t], (count,)) for t in (s, d)])
        for (s, r, d), count in zip(EDGE_TYPES, (90, 200, 60, 1, 300), strict=True)
    }
    return x, edges


def shaken(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return module


def outputs_and_gradients(conv, x, *args, call=None):
    x = {t: value.clone().requires_grad_() for t, value in x.items()}
    conv.zero_grad()
    out = (call or conv)(x, *args)
    sum(out[t].sin().sum() for t in sorted(out)).backward()
    return out, {t: value.grad for t, value in x.items()}


def weight_gradients(conv):
    return {k: p.grad for k, p in conv.named_parameters() if p.grad is not None}


def by_definition(conv, x, edges, times, attrs=(), masks=()):
    """One node and one message at a time."""
    heads, width = conv.heads, conv.out_channels // conv.heads
    frequency = 0.5 ** torch.arange(8.0)
    out = {}
    for dst, features in x.items():
        node, rows = conv.nodes[dst], []
        for i, query in enumerate(node.query(features).view(-1, heads, 1, width)):
            inbox = []
            for edge_type in (t for t in edges if t[2] == dst):
                for e in (edges[edge_type][1] == i).nonzero().flatten():
                    j, sent = edges[edge_type][0, e], None
                    if edge_type in times:
                        sent = times[edge_type][e]
                    elif edge_type[0] in times:
                        sent = times[edge_type[0]][j]
                    inbox.append((edge_type, e, j, sent))
            known = [sent for *_, sent in inbox if sent is not None]
            now = times[dst][i] if dst in times else max(known, default=None)
            scores, values = [], []
            for edge_type, e, j, sent in inbox:
                source, relation = conv.nodes[edge_type[0]], conv.relations[edge_type]
                both = source.key_value(x[edge_type[0]][j])
                if sent is not None:
                    angle = float(now - sent) * frequency.to(both.dtype)
                    both = (
                        both + torch.cat([angle.sin(), angle.cos() - 1]) @ source.time
                    )
                if edge_type in attrs:
                    both = both + attrs[edge_type][e].view(-1) @ relation.edge
                key, value = both.view(2, heads, 1, width)
                value = value * (masks[edge_type][e] if edge_type in masks else 1)
                score = (key @ relation.key * query).sum((1, 2))
                scores.append(score * relation.prior / math.sqrt(width))
                values.append((value @ relation.value)[:, 0])
            total = features.new_zeros(heads, width)
            if inbox:
                weight = torch.stack(scores).softmax(0)
                total = (weight[..., None] * torch.stack(values)).sum(0)
            rows.append(total.flatten())
        gate = node.skip.sigmoid()
        out[dst] = gate * node.out(F.gelu(torch.stack(rows))) + (1 - gate) * features
    return out


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
@pytest.mark.parametrize(('width', 'heads'), [(32, 2), (100, 2), (6, 6), (48, 1)])
def test_equals_stock_layer(width, heads, dtype):
    widths = {'a': width, 'b': 5, 'c': width}
    x, edges = random_graph(widths, dtype)
    stock = shaken(torch_geometric.nn.HGTConv(widths, width, METADATA, heads).to(dtype))
    conv = HGTConv.from_pyg(stock)
    close = {'rtol': 1e-3, 'atol': 1e-3} if dtype == torch.float32 else {}
    expected = outputs_and_gradients(stock, x, edges)
    assert_close(outputs_and_gradients(conv, x, edges), expected, **close)

    for parameter in stock.parameters():
        if parameter.grad is not None:
            parameter.data = parameter.grad
    expected = HGTConv.from_pyg(stock).state_dict()
    for name, gradient in weight_gradients(conv).items():
        assert_close(gradient, expected[name], **close)


@pytest.mark.parametrize('timed', [['a'], ['b', 'c', AB], [AC, BA]])
@pytest.mark.parametrize('dtype', [torch.float32, torch.float64])
def test_times_follow_the_definition(timed, dtype, monkeypatch):
    monkeypatch.setattr(attention, 'CHUNK_ENTRIES', 24 * 41)
    x, edges = random_graph(24, dtype)
    counts = SIZES | {t: index.size(1) for t, index in edges.items()}
    # The offset leaves no digit of the gaps in float32.
    times = {t: 1e10 + 50 * torch.rand(counts[t], dtype=torch.float64) for t in timed}
    conv = shaken(HGTConv(24, 24, METADATA, heads=2).to(dtype))
    actual = outputs_and_gradients(conv, x, edges, times), weight_gradients(conv)
    expected = outputs_and_gradients(
        conv, x, edges, times, call=lambda *args: by_definition(conv, *args)
    )
    close = {'rtol': 1e-3, 'atol': 1e-3} if dtype == torch.float32 else {}
    assert_close(actual[0], expected, **close)
    for name, gradient in weight_gradients(conv).items():
        assert_close(actual[1][name], gradient, **close)


@pytest.mark.parametrize(
    ('timed', 'needs_grad'), [([], False), (['a'], False), (['a'], True)]
)
def test_edge_features_follow_the_definition(timed, needs_grad):
    x, edges = random_graph(24)
    times = {t: 50 * torch.rand(SIZES[t]) for t in timed}
    attrs = {AB: torch.randn(90, 19), BA: torch.randn(200, requires_grad=needs_grad)}
    conv = HGTConv(24, 24, METADATA, heads=2, edge_dims={AB: 19, BA: 1, AC: 3})
    assert_close(conv(x, edges, times, attrs), conv(x, edges, times))
    shaken(conv)
    results = []
    for call in (conv, lambda *args: by_definition(conv, *args)):
        attrs[BA].grad = None
        out = outputs_and_gradients(conv, x, edges, times, attrs, call=call)
        edge_weights = [conv.relations[t].edge.grad for t in attrs]
        results.append((out, edge_weights, attrs[BA].grad))
    assert_close(*results, rtol=1e-3, atol=1e-3)


def test_an_explainers_masks_scale_the_messages():
    x, edges = random_graph(8)
    conv, masks = shaken(HGTConv(8, 8, METADATA)), {BA: torch.rand(200)}
    plain, keys = conv(x, edges), list(conv.state_dict())
    set_hetero_masks(conv, masks, edges, apply_sigmoid=False)
    assert_close(conv(x, edges), by_definition(conv, x, edges, {}, masks=masks))
    clear_masks(conv)
    assert_close(conv(x, edges), plain, rtol=0, atol=0)
    assert list(conv.state_dict()) == keys


def test_equal_times_add_nothing():
    x, edges = random_graph(32)
    conv = HGTConv(32, 32, METADATA, heads=2)
    times = {t: torch.full((n,), 7.0, dtype=torch.float64) for t, n in SIZES.items()}
    assert_close(conv(x, edges, times), conv(x, edges), rtol=0, atol=0)


def test_order_of_types_changes_nothing():
    x, edges = random_graph(16)
    conv = shaken(HGTConv(16, 16, METADATA, heads=2))
    other = HGTConv(16, 16, (METADATA[0][::-1], EDGE_TYPES[::-1]), heads=2)
    other.load_state_dict(conv.state_dict())
    out = other(dict(reversed(x.items())), dict(reversed(edges.items())))
    assert list(out) == ['c', 'b', 'a']
    assert_close(out, conv(x, edges), rtol=0, atol=0)


def test_copy_of_a_stock_layer_with_many_types_takes_any_order():
    names = [f'type{number}' for number in range(12)]
    ring = [(a, 'r', b) for a, b in zip(names, names[1:] + names[:1], strict=True)]
    x = {t: torch.randn(5, 8) for t in names}
    edges = {t: torch.randint(5, (2, 9)) for t in ring}
    stock = shaken(torch_geometric.nn.HGTConv(8, 8, (names, ring), heads=2))
    backwards = dict(reversed(x.items())), dict(reversed(edges.items()))
    assert_close(HGTConv.from_pyg(stock)(*backwards), stock(x, edges))


def test_any_type_name_gets_its_own_weights_and_output():
    names = ['a', 'a.b', 'a__b', 'type', 'to', 'items', 'training', 'é é']
    edge_types = [('a', 'b__r', 'to'), ('a__b', 'r', 'to')]
    conv = HGTConv(4, 4, (names, edge_types))
    assert conv.relations[edge_types[0]] is not conv.relations[edge_types[1]]
    edges = {t: torch.tensor([[0], [1]]) for t in edge_types}
    assert list(conv({t: torch.randn(2, 4) for t in names}, edges)) == names


def test_forms_of_edges():
    x, edges = random_graph(8)
    edges = {t: index.unique(dim=1) for t, index in edges.items()}
    conv = HGTConv(8, 8, METADATA)
    forms = {
        AB: EdgeIndex(edges[AB].contiguous()),
        BA: edges[BA].int(),
        AA: to_torch_csr_tensor(edges[AA].flip(0), size=SIZES['a']),
        CA: edges[CA],
        AC: edges[AC].T.contiguous().T,
    }
    assert_close(conv(x, forms), conv(x, edges))


def test_empty_and_absent_types():
    x, edges = random_graph(8)
    conv = HGTConv(8, 8, METADATA)
    empty = dict.fromkeys(EDGE_TYPES, torch.empty(2, 0, dtype=torch.long))
    assert_close(conv(x, {}), by_definition(conv, x, {}, {}))
    assert_close(conv(x, empty | {AB: edges[AB]}), conv(x, {AB: edges[AB]}))
    out = conv({'a': x['a'], 'c': x['c'][:0]}, empty | {AA: edges[AA]})
    assert out['c'].shape == (0, 8)
    assert_close(out['a'], conv(x, {AA: edges[AA]})['a'])
    assert conv({}, {}) == {}


def test_lazy_sizes_are_set_when_a_type_first_appears():
    x, edges = random_graph({'a': 3, 'b': 5, 'c': 7})
    conv = HGTConv(-1, 8, METADATA)
    conv({'a': x['a']}, {})
    out = conv(x, edges)
    other = HGTConv(-1, 8, METADATA)
    other.load_state_dict(conv.state_dict())
    assert_close(other(x, edges), out)
    assert_close(copy.deepcopy(conv)(x, edges), out)


def test_attention_gives_the_same_bits_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(attention, 'THREAD_ENTRIES', 1)
    x, edges = random_graph(64)
    times = {'a': torch.rand(SIZES['a'])}
    conv, results = HGTConv(64, 64, METADATA, heads=4), []
    for threads in (1, 3, 8):
        # torch's own products keep their threads, and so their order of sums.
        monkeypatch.setattr(torch, 'get_num_threads', lambda threads=threads: threads)
        results.append(
            (outputs_and_gradients(conv, x, edges, times), weight_gradients(conv))
        )
    assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def test_bfloat16_autocast():
    x, edges = random_graph(32)
    conv = HGTConv(32, 32, METADATA, heads=2)
    times = {'a': torch.rand(SIZES['a'], dtype=torch.float64)}
    call = torch.autocast('cpu', dtype=torch.bfloat16)(conv.forward)
    actual = outputs_and_gradients(conv, x, edges, times, call=call)
    assert_close(
        actual, outputs_and_gradients(conv, x, edges, times), atol=0.05, rtol=0
    )


def test_extreme_scores_stay_finite_and_nan_spreads():
    x, edges = random_graph(16)
    conv = HGTConv(16, 16, METADATA)
    out = conv({t: 1e4 * value for t, value in x.items()}, edges)
    assert all(value.isfinite().all() for value in out.values())
    x['a'][edges[AB][0, 0]] = math.nan
    assert conv(x, edges)['b'][edges[AB][1, 0]].isnan().all()


@pytest.mark.parametrize(
    ('x', 'edges', 'times', 'message'),
    [
        ({}, {AB: torch.tensor([[150], [0]])}, {}, 'source index 150'),
        ({}, {AB: torch.tensor([[0], [-1]])}, {}, 'negative destination'),
        ({}, {('a', 'new', 'b'): torch.tensor([[0], [0]])}, {}, 'new.*not one of'),
        ({'d': torch.ones(1, 8)}, {}, {}, "'d', which is not"),
        ({'c': None}, {}, {}, "x_dict has no 'c'"),
        ({'c': torch.ones(3, 9)}, {}, {}, r'\[num_nodes, 8\]'),
        ({}, {}, {'d': torch.ones(4)}, "time_dict names 'd'"),
        ({}, {}, {'c': torch.ones(4)}, r'not \[3\]'),
        ({}, {}, {CA: torch.tensor([math.nan])}, 'NaN'),
    ],
)
def test_bad_input(x, edges, times, message):
    good_x, good_edges = random_graph(8)
    x = {t: value for t, value in (good_x | x).items() if value is not None}
    with pytest.raises(ValueError, match=message):
        HGTConv(8, 8, METADATA)(x, good_edges | edges, times)


def test_bad_arguments():
    with pytest.raises(ValueError, match='multiple of heads'):
        HGTConv(8, 9, METADATA, heads=2)
    with pytest.raises(ValueError, match='An edge type names'):
        HGTConv(8, 8, (['a'], EDGE_TYPES))
    conv = HGTConv(8, 8, METADATA, edge_dims={AB: 2})
    for attrs, message in [
        ({AB: torch.ones(90, 3)}, 'gives it 2 columns'),
        ({AB: torch.ones(9, 2)}, '9 rows for 90 edges'),
        ({BA: torch.ones(200)}, 'gives it 0 columns'),
    ]:
        with pytest.raises(ValueError, match=message):
            conv(*random_graph(8), edge_attr_dict=attrs)
    with pytest.raises(ValueError, match='lazy'):
        HGTConv.from_pyg(torch_geometric.nn.HGTConv(-1, 8, METADATA))
