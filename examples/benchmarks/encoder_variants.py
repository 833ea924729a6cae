"""Validation accuracy of frozen embeddings, with one default changed at a time.

python examples/benchmarks/encoder_variants.py --root data
"""

import warnings

import torch
from embeddings import graphs, make_parser, probe
from torch_geometric.data import HeteroData

from torch_geometric_ndls import HGTEncoder, Smoother, embed, pretrain


def with_random_layers(graph):
    encoder = HGTEncoder.for_graph(graph)
    for layer in encoder.layers:
        layer.conv.reset_parameters()
    return encoder


def all_layers(model, graph, node_type):
    prepared, outputs = model.prepare.to_hetero(graph), []
    for layer in model.encoder.layers:
        layer.register_forward_hook(lambda *call: outputs.append(call[2]))
    with torch.no_grad():
        model.encoder(
            {t: x[:] for t, x in prepared.x_dict.items()}, prepared.edge_index_dict
        )
    return torch.cat([out[node_type or 'node'] for out in outputs], dim=1)


def variants(graph, node_type, **settings):
    """Yields the name and the embeddings of each."""

    def train(targets=node_type, make_encoder=HGTEncoder.for_graph, **changes):
        torch.manual_seed(settings['seed'])
        encoder = make_encoder(graph)
        return pretrain(graph, targets, encoder=encoder, **settings, **changes)

    default = train()
    z = embed(default, graph, node_type)
    smoother = Smoother.from_data(graph, node_type)
    yield 'The defaults', z
    yield 'NDLS on the output', smoother.smooth(z, smoother.hops())
    yield 'All layers', all_layers(default, graph, node_type)
    changes = {
        'Random layers': {'make_encoder': with_random_layers},
        'One layer': {'make_encoder': lambda g: HGTEncoder.for_graph(g, num_layers=1)},
        'Two layers': {'make_encoder': lambda g: HGTEncoder.for_graph(g, num_layers=2)},
        'More masking': {'mask_ratio': 0.8},
        'Attributes only': {'attribute_weight': 1},
        'Edges only': {'attribute_weight': 0},
    }
    if isinstance(graph, HeteroData):
        changes['All node types'] = {'targets': graph.node_types}
    for name, change in changes.items():
        yield name, embed(train(**change), graph, node_type)


def main():
    args = make_parser(__doc__, ['Cora', 'CiteSeer', 'IMDB', 'HGB-DBLP']).parse_args()
    warnings.filterwarnings('ignore', '.*(has no attributes|are means of)')
    for name in args.graphs:
        graph = graphs.load(name, args.root, max_nodes=args.max_nodes)
        node_type = (
            graphs.labelled_type(graph) if isinstance(graph, HeteroData) else None
        )
        for variant, z in variants(graph, node_type, seed=0, max_steps=args.steps):
            score = probe([z], graphs.labelled_store(graph), 'val')
            print(f'{name:<10}{variant:<22}{score:5.1f}', flush=True)


if __name__ == '__main__':
    main()
