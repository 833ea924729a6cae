"""The time of one whole pre-training step at the defaults. It runs on 0.1.0 too."""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from torch_geometric.datasets import IMDB, Planetoid

from torch_geometric_ndls import HGTEncoder, PrepareGraph, pretrain

sys.path.append(str(Path(__file__).parents[1]))
from acl import TIMES, load_acl

WARM_UP = 5


def step_time(graph, node_type, steps, prepare=None, **settings):
    """The median milliseconds from one training pass of the encoder to the next."""
    encoder, starts = HGTEncoder.for_graph(graph, prepare), []
    encoder.register_forward_pre_hook(
        lambda module, _: (
            starts.append(time.perf_counter()) if module.training else None
        )
    )
    steps += WARM_UP
    settings |= {'max_steps': steps, 'eval_every': steps}
    pretrain(graph, node_type, encoder=encoder, **settings)
    return 1000 * np.median(np.diff(starts[WARM_UP:]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument('--steps', type=int, default=40)
    parser.add_argument('--graphs', nargs='+', default=['ACL', 'IMDB', 'Cora'])
    args = parser.parse_args()
    warnings.simplefilter('ignore')

    def show(name, graph, node_type, **settings):
        milliseconds = step_time(graph, node_type, args.steps, **settings)
        threads = torch.get_num_threads()
        print(f'{name}: {milliseconds:.0f} ms a step on {threads} threads')

    if 'ACL' in args.graphs:
        graph = load_acl(args.root)
        past = {'time_attr': 'year', 'max_time': TIMES[0]}
        show('ACL', graph, 'paper', **past)
        show('ACL with text', graph, 'paper', text_attr='title', **past)
    if 'IMDB' in args.graphs:
        prepare = PrepareGraph(replace_features=['director', 'actor'])
        show('IMDB', IMDB(str(args.root / 'IMDB'))[0], 'movie', prepare=prepare)
    if 'Cora' in args.graphs:
        show('Cora', Planetoid(str(args.root / 'Planetoid'), 'Cora')[0], None)


if __name__ == '__main__':
    main()
