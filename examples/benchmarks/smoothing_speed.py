"""Times `smooth` beside the fastest loops in stock torch, all from `edge_index`.

It also times the whole default transform, LSI included, beside PyG's `SIGN(3)`.
"""

from collections import defaultdict
from functools import partial
from statistics import median

import torch
from smoothing_graphs import load_case, parse_args, timed
from torch.nn.functional import embedding_bag
from torch_geometric.data import Data
from torch_geometric.transforms import SIGN
from torch_geometric.utils import add_self_loops, to_torch_csr_tensor

from torch_geometric_ndls import NDLSFeatures, smooth
from torch_geometric_ndls.smoothing.series import CUT, chebyshev_series
from torch_geometric_ndls.smoothing.sparse import ROW_COST


def random_walk(edge_index, num_nodes):
    edge_index, _ = add_self_loops(edge_index, num_nodes=num_nodes)
    adj = to_torch_csr_tensor(edge_index, size=num_nodes)
    degree = adj.crow_indices().diff()
    adj.values().div_(degree.repeat_interleave(degree))
    ptr, index = adj.crow_indices().int(), adj.col_indices().int()
    return torch.sparse_csr_tensor(ptr, index, adj.values(), adj.shape)


def csr_loop(x, adj, hops):
    total, current, spare = x.clone(), x.clone(), torch.empty_like(x)
    for hop in range(1, int(hops.max()) + 1):
        torch.addmm(spare, adj, current, beta=0, out=spare)
        current, spare = spare, current
        total.addcmul_(current, (hops >= hop).to(x.dtype)[:, None])
    return total.div_(hops[:, None] + 1)


def bag_loop(x, adj, hops, width):
    out = torch.empty_like(x)
    for tile, target in zip(x.split(width, 1), out.split(width, 1), strict=True):
        current = tile.contiguous()
        total = current.clone()
        for hop in range(1, int(hops.max()) + 1):
            current = embedding_bag(
                adj.col_indices(),
                current,
                adj.crow_indices(),
                mode='sum',
                per_sample_weights=adj.values(),
                include_last_offset=True,
            )
            total.addcmul_(current, (hops >= hop).to(x.dtype)[:, None])
        torch.div(total, hops[:, None] + 1, out=target)
    return out


def error(actual, expected):
    """The greatest error, relative to the greatest value of its column."""
    greatest = expected.abs().amax(dim=0)
    return float(((actual - expected).abs_().amax(dim=0) / greatest).max())


def compare(name, x, edge_index, hops, repeats):
    out, adj = smooth(x, edge_index, hops), random_walk(edge_index, len(x))
    rounding = error(out[:, :4], csr_loop(x[:, :4].double(), adj.double(), hops))
    assert rounding < 2e-4
    contenders = {
        'smooth': partial(smooth, x, edge_index, hops),
        'CSR': partial(csr_loop, x, adj, hops),
        'embedding_bag': partial(bag_loop, x, adj, hops, x.size(1)),
        'embedding_bag, 64': partial(bag_loop, x, adj, hops, 64),
    }
    runs = defaultdict(list)
    for _ in range(repeats):  # In turns, so that a busy machine slows all alike.
        runs['matrix'].append(timed(random_walk, edge_index, len(x))[0])
        for contender, work in contenders.items():
            seconds, result = timed(work)
            runs[contender].append(seconds)
            assert error(result, out) < 2e-4
            del result

    medians = {contender: median(seconds) for contender, seconds in runs.items()}
    ours, build = medians.pop('smooth'), medians.pop('matrix')
    print(f'{name}: {len(x):,} nodes, {x.size(1)} features, {hops.max()} hops')
    print(f'  smooth              {ours:7.3f} s, error {rounding:.0e}')
    for rival, seconds in medians.items():
        print(
            f'  {rival:19} {build + seconds:7.3f} s, {(build + seconds) / ours:5.1f} '
            f'times ours ({seconds / ours:.1f} if its matrix is given)'
        )

    # The rows that all steps would move if none were cached.
    steps = chebyshev_series(hops.unique().numpy(), CUT[x.dtype]).shape[1] - 1
    moved = steps * (edge_index.size(1) + ROW_COST * len(x)) * x[0].nbytes
    copy, _ = timed(out.copy_, x, repeats=repeats)
    print(
        f'  {steps} steps move {moved / ours / 1e9:.0f} GB/s; '
        f'copying the features moves {2 * x.nbytes / copy / 1e9:.0f} GB/s'
    )


def compare_transforms(data, repeats):
    transforms = NDLSFeatures(), SIGN(3)
    transforms[0](data)  # Compiles.
    runs = [[timed(each, data)[0] for each in transforms] for _ in range(repeats)]
    ours, sign = map(median, zip(*runs, strict=True))
    print(f'  NDLSFeatures() {ours:.3f} s, {ours / sign:.2f} times as long as SIGN(3)')


if __name__ == '__main__':
    args = parse_args(__doc__)
    print(f'{torch.get_num_threads()} threads; the median of {args.repeats} runs')
    for name in args.graphs:
        x, edge_index, hops = load_case(name, args.root, args.nodes)
        compare(name, x, edge_index, hops, args.repeats)
        compare_transforms(Data(x, edge_index), args.repeats)
