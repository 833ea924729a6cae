"""Times a bound fine-tuned model against a full pass, and ranking among many nodes.

    python examples/benchmarks/finetuned_speed.py --job serving
    python examples/benchmarks/finetuned_speed.py --job ranking

Times are CPU seconds, and memory is the peak of the process.
"""

import argparse
import resource
import time

import torch
from torch_geometric.data import Data, HeteroData

from torch_geometric_ndls import (
    HGTEncoder,
    NeighborRanking,
    NodeClassification,
    finetune,
    transfer_split,
)

CLASSES, NEW_NODES, REQUEST = 8, 300, 5


def timed(call, *args, **kwargs):
    start = time.process_time()
    return call(*args, **kwargs), time.process_time() - start


def citations(size):
    """Each node cites four, mostly of its class. The first ones become hubs."""
    y, src = torch.arange(size) % CLASSES, torch.arange(size).repeat(4)
    dst = (torch.rand(len(src)) ** 3 * (size - NEW_NODES - CLASSES)).long()
    dst = dst.where(torch.rand(len(src)) < 0.3, dst - y[dst] + y[src])
    x = torch.randn(size, 32) + 0.25 * torch.randn(CLASSES, 32)[y]
    return Data(x, torch.stack([src, dst]), y=y)


def serving(size):
    whole, first = citations(size + NEW_NODES), size
    small = transfer_split(citations(min(size, 4000))).finetune
    small.x = whole.x[: small.num_nodes]
    encoder = HGTEncoder.for_graph(small)
    tuned = finetune(
        encoder, small, NodeClassification(), max_steps=min(size // 100, 60)
    )
    graph = whole.subgraph(torch.arange(size))
    full, full_time = timed(tuned.predict, whole)
    served, bind_time = timed(tuned.bind, graph)
    known_time = timed(served.predict, rows=torch.arange(REQUEST))[1]

    answers, times, (src, dst) = [], [], whole.edge_index
    for start in range(first, first + NEW_NODES, REQUEST):
        own = (src >= start) & (src < start + REQUEST)
        edges = torch.stack([src[own] - start + size, dst[own]])
        new = Data(whole.x[start : start + REQUEST], edges)
        answer, seconds = timed(served.predict, new=new)
        answers.append(answer)
        times.append(seconds)
    answers, new_time = torch.cat(answers), torch.tensor(times).median()
    print(f'Blend {tuned.blend}, {tuned.smoothing}')
    print(f'Full pass {full_time:.2f} s, bind {bind_time:.2f} s')
    print(
        f'Five known rows {1000 * known_time:.2f} ms, five new {1000 * new_time:.1f} ms'
    )
    print(f'Same class: {(answers == full[first:]).float().mean():.3f}')
    for name, guess in (('served', answers), ('full pass', full[first:])):
        print(f'Accuracy, {name}: {(guess == whole.y[first:]).float().mean():.3f}')


def ranking(size):
    graph, buys = HeteroData(), ('user', 'buys', 'item')
    graph['user'].x, graph['item'].x = torch.randn(2, size, 16)
    graph[buys].edge_index = torch.randint(size, (2, 5 * size))
    graph['user', 'knows', 'user'].edge_index = torch.randint(size, (2, 2 * size))
    graph = transfer_split(graph, 'user').finetune
    encoder = HGTEncoder.for_graph(graph)
    tuned, seconds = timed(finetune, encoder, graph, NeighborRanking(buys), max_steps=2)
    print(
        f'Two steps {seconds:.1f} s, evaluate {timed(tuned.evaluate, graph)[1]:.1f} s'
    )


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--job', choices=['serving', 'ranking'], default='serving')
    parser.add_argument('--nodes', type=int, help='by default 225,000 or 16,000')
    args = parser.parse_args()
    torch.manual_seed(0)
    if args.job == 'serving':
        serving(args.nodes or 225_000)
    else:
        ranking(args.nodes or 16_000)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f'Peak memory {peak / 2**20:.1f} GB')
