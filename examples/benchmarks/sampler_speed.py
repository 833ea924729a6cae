"""Times `BudgetSampler` beside PyG's `HGTLoader`, and on a graph ten times the size."""

import time

import torch
from hgt_graphs import load_graph, parse_options, race
from torch_geometric.data import HeteroData
from torch_geometric.loader import HGTLoader, NodeLoader
from torch_geometric.typing import WITH_TORCH_SPARSE

from torch_geometric_ndls.sampler.budget import BudgetSampler

COPIES = 10


def enlarge(graph, copies):
    """Copies a graph. All copies share the rarest type, whose degrees thus grow too."""
    hubs = min(graph.node_types, key=lambda node_type: graph[node_type].num_nodes)
    large = HeteroData()
    for node_type, store in graph.node_items():
        large[node_type].num_nodes = store.num_nodes * (
            1 if node_type == hubs else copies
        )
    for edge_type, store in graph.edge_items():
        step = [[0 if end == hubs else graph[end].num_nodes] for end in edge_type[::2]]
        large[edge_type].edge_index = torch.cat(
            [store.edge_index + copy * torch.tensor(step) for copy in range(copies)], 1
        )
    return large


def check_induced(graph, batch):
    """A batch must have exactly the graph's edges among its nodes."""
    for (src, name, dst), (row, col) in graph.edge_index_dict.items():
        inside = torch.isin(row, batch[src].n_id) & torch.isin(col, batch[dst].n_id)
        assert torch.equal(batch[src, name, dst].e_id.sort()[0], inside.nonzero()[:, 0])


def budget_loader(graph, target, options):
    start = time.perf_counter()
    sampler = BudgetSampler(graph, options.width, options.depth)
    seconds = time.perf_counter() - start
    degree = max(int(col.bincount().max()) for _, col in graph.edge_index_dict.values())
    print(
        f'{graph.num_nodes:,} nodes, {graph.num_edges:,} edges, greatest degree '
        f'{degree:,}: sampler built in {seconds:.2f} s'
    )
    loader = NodeLoader(graph, sampler, target)
    check_induced(graph, loader(draw_seeds(loader, options)))
    return loader


def draw_seeds(loader, options):
    return torch.randperm(len(loader.dataset))[: options.batch_size]


def compare(loaders, options):
    """Prints each loader's time per batch, and its ratio to the first one's."""
    seeds = [
        [draw_seeds(loader, options) for loader in loaders.values()]
        for _ in range(options.batches)
    ]
    calls = [
        lambda row, loader=loader, column=column: loader(row[column])
        for column, loader in enumerate(loaders.values())
    ]
    for threads in options.threads:
        torch.set_num_threads(threads)
        times = race(calls, seeds)
        for name, call, ms in zip(loaders, calls, times, strict=True):
            batch = call(seeds[0])
            print(
                f'  {name:<16}threads={threads} {ms:7.2f} ms {ms / times[0]:5.2f}x  '
                f'({batch.num_nodes:,} nodes, {batch.num_edges:,} edges)'
            )


def main():
    options = parse_options(__doc__, batches=30)
    graph, target = load_graph(options)
    BudgetSampler(graph)  # Compiles.

    print('Whole batches, features included')
    loaders = {'BudgetSampler': budget_loader(graph, target, options)}
    if WITH_TORCH_SPARSE:
        loaders['HGTLoader'] = HGTLoader(graph, [options.width] * options.depth, target)
    else:
        print('  HGTLoader is left out: it needs torch-sparse')
    compare(loaders, options)

    print('Sampling alone, without features')
    sizes = {'The graph': 1, f'{COPIES} copies': COPIES}
    compare(
        {
            k: budget_loader(enlarge(graph, n), target, options)
            for k, n in sizes.items()
        },
        options,
    )


if __name__ == '__main__':
    main()
