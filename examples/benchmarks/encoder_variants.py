"""Validation accuracy of frozen embeddings, with one default changed at a time.

python examples/benchmarks/encoder_variants.py --root data
"""

import warnings

from embeddings import few_shot, graphs, make_parser, probe
from torch_geometric.data import HeteroData

from torch_geometric_ndls import embed, pretrain


def variants(graph, node_type, **settings):
    """Yields the name and the embeddings of each."""
    changes = {
        'The defaults': {},
        'No closed form': {'closed_form': False},
        'Temperature 0.1': {'temperature': 0.1},
        'A queue': {'queue_size': 512},
        'Attributes only': {'attribute_weight': 1},
        'Edges only': {'attribute_weight': 0},
    }
    for name, change in changes.items():
        model = pretrain(graph, node_type, **settings, **change)
        yield name, embed(model, graph, node_type)


def main():
    args = make_parser(__doc__, ['Cora', 'CiteSeer', 'IMDB', 'HGB-DBLP']).parse_args()
    warnings.filterwarnings('ignore', '.*(has no attributes|are means of)')
    for name in args.graphs:
        graph = graphs.load(name, args.root, max_nodes=args.max_nodes)
        node_type = (
            graphs.labelled_type(graph) if isinstance(graph, HeteroData) else None
        )
        for variant, z in variants(graph, node_type, seed=0, max_steps=args.steps):
            nodes = graphs.labelled_store(graph)
            few, own = few_shot(z, nodes, 1, 'val'), probe(z, nodes, 'val')
            print(f'{name:<10}{variant:<18}{few:5.1f} {own:5.1f}', flush=True)


if __name__ == '__main__':
    main()
