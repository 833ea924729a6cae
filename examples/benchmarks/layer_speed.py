"""Times our `HGTConv` beside PyG's, and `HGT` on all rows beside the needed ones.

Every time is that of a forward and a backward pass.
"""

from functools import partial

import torch
import torch_geometric.nn
from hgt_graphs import load_graph, parse_options, race
from torch_geometric.loader import NodeLoader

from torch_geometric_ndls.nn.hgt.conv import HGTConv
from torch_geometric_ndls.nn.hgt.stack import HGT
from torch_geometric_ndls.sampler.budget import BudgetSampler

HEADS = {128: 4, 400: 8}
STACKS = [(128, 3)]  # Widths and numbers of layers.
RELATIONS = [1, 8]


def check_close(actual, expected, tolerance):
    """Compares tensors in pairs, relative to the greatest expected value of each."""
    for a, b in zip(actual, expected, strict=True):
        assert (a - b).abs().max() <= tolerance * b.abs().max()


def layer_step(conv, batch):
    """Returns the outputs and the gradients of the inputs."""
    x_dict = {t: x.detach().requires_grad_() for t, x in batch[0].items()}
    conv.zero_grad()
    out = conv(x_dict, batch[1])
    sum(z.square().sum() for z in out.values()).backward()
    return [*(out[t].detach() for t in x_dict), *(x.grad for x in x_dict.values())]


def compare_layers(name, width, graphs):
    """`graphs` holds pairs of numbers of nodes and edges, both by type."""
    batches = [
        ({t: torch.randn(n, width) for t, n in sizes.items()}, edges)
        for sizes, edges in graphs
    ]
    metadata = list(graphs[0][0]), list(graphs[0][1])
    conv = torch_geometric.nn.HGTConv(width, width, metadata, HEADS[width])
    stock, ours = (partial(layer_step, c) for c in (conv, HGTConv.from_pyg(conv)))
    check_close(ours(batches[0]), stock(batches[0]), 1e-4)
    times = race([stock, ours], batches)
    print(
        f'  {name:<24}stock {times[0]:6.1f} ms, ours {times[1]:5.1f} ms '
        f'({times[0] / times[1]:.1f}x)'
    )


def random_graph(relations, nodes, edges):
    return {'a': nodes}, {
        ('a', f'r{number}', 'a'): part
        for number, part in enumerate(
            torch.randint(nodes, (2, edges)).tensor_split(relations, 1)
        )
    }


def stack_step(model, target, batch, pruned=True):
    """Returns the seeds' embeddings and the gradient of one input projection."""
    rows = torch.arange(batch[target].batch_size)
    times = batch.collect('scaled_time', allow_empty=True)
    model.zero_grad()
    output = {target: rows} if pruned else None
    z = model(batch.x_dict, batch.edge_index_dict, times, output=output)[target]
    z = z[: len(rows)]
    z.sin().sum().backward()
    return z.detach(), model.inputs[target].lin.weight.grad


def compare_stacks(width, layers, target, batches):
    widths = {t: x.size(1) for t, x in batches[0].x_dict.items()}
    model = HGT(widths, batches[0].edge_types, width, layers, HEADS[width]).eval()
    pruned = partial(stack_step, model, target)
    steps = partial(pruned, pruned=False), pruned
    expected = steps[0](batches[0])
    check_close(steps[1](batches[0]), expected, 1e-4)
    model.train()
    times = race(steps, batches)
    print(
        f'  width {width}, {layers} layers     all rows {times[0]:5.1f} ms, '
        f'needed rows {times[1]:5.1f} ms ({times[0] / times[1]:.1f}x)'
    )


def main():
    options = parse_options(__doc__, batches=2)
    graph, target = load_graph(options)
    sampler = BudgetSampler(graph, options.width, options.depth)
    loader = NodeLoader(graph, sampler, target)
    batches = [
        loader(torch.randperm(graph[target].num_nodes)[: options.batch_size])
        for _ in range(options.batches)
    ]
    graphs = [
        ({t: len(x) for t, x in batch.x_dict.items()}, batch.edge_index_dict)
        for batch in batches
    ]
    nodes = round(1000 * options.batch_size / 256)
    for threads in options.threads:
        torch.set_num_threads(threads)
        size = f'{batches[0].num_nodes:,} nodes and {batches[0].num_edges:,} edges'
        print(f'threads={threads}\nOne layer without times, on batches of about {size}')
        for width in HEADS:
            repeated = graphs * (max(HEADS) // width)  # Short times are noisier.
            compare_layers(f'width {width}, {HEADS[width]} heads', width, repeated)
        print(f'One layer of width 128, on {nodes:,} nodes and {2 * nodes:,} edges')
        for relations in RELATIONS:
            random = random_graph(relations, nodes, 2 * nodes)
            compare_layers(f'{relations} relations', 128, [random] * 2)
        print('The stack, with dropout and any times, for the seeds of those batches')
        for width, layers in STACKS:
            compare_stacks(width, layers, target, batches)


if __name__ == '__main__':
    main()
