"""The time of one whole pre-training step at the defaults.

With `--baseline FOLDER`, a checkout of another release takes turns with this one every
few steps, so that both meet the same load on the machine.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import time
import warnings
from collections import defaultdict
from pathlib import Path
from statistics import median

import torch
from torch_geometric.data import HeteroData

STEPS_PER_TURN = 5


def many_relations(count):
    """The same 60,000 random edges, divided among relations."""
    torch.manual_seed(0)
    graph = HeteroData()
    graph['user'].x, graph['item'].x = torch.randn(2, 5000, 32)
    for i, edges in enumerate(torch.randint(5000, (2, 60_000)).tensor_split(count, 1)):
        graph['user', f'relation{i}', 'item'].edge_index = edges
    return graph


def run_steps(args):
    """Prints each turn's step times, and waits for a line before the next turn."""
    from torch_geometric.datasets import IMDB, Planetoid

    from torch_geometric_ndls import HGTEncoder, PrepareGraph, pretrain

    sys.path.append(str(Path(__file__).parents[1]))
    from acl import TIMES, load_acl

    def run(name, graph, node_type, prepare=None, **settings):
        encoder, starts = HGTEncoder.for_graph(graph, prepare), []

        def on_step(module, _):
            if module.training:
                starts.append(time.perf_counter())
            if len(starts) == STEPS_PER_TURN:
                times = [b - a for a, b in itertools.pairwise(starts)]
                print(json.dumps([name, times]), flush=True)
                starts.clear()
                input()

        encoder.register_forward_pre_hook(on_step)
        steps = args.turns * STEPS_PER_TURN
        settings |= {'max_steps': steps, 'eval_every': steps}
        pretrain(graph, node_type, encoder=encoder, **settings)

    warnings.simplefilter('ignore')
    if 'ACL' in args.graphs:
        graph, past = load_acl(args.root), {'time_attr': 'year', 'max_time': TIMES[0]}
        run('ACL', graph, 'paper', **past)
        run('ACL with text', graph, 'paper', text_attr='title', **past)
    if 'IMDB' in args.graphs:
        prepare = PrepareGraph(replace_features=['director', 'actor'])
        run('IMDB', IMDB(str(args.root / 'IMDB'))[0], 'movie', prepare)
    if 'Cora' in args.graphs:
        run('Cora', Planetoid(str(args.root / 'Planetoid'), 'Cora')[0], None)
    for count in (30, 300) if 'relations' in args.graphs else ():
        run(f'{count} relations', many_relations(count), 'user')


def compare(args):
    environments = {'this release': os.environ}
    if args.baseline:
        environments['baseline'] = {**os.environ, 'PYTHONPATH': str(args.baseline)}
    command = [sys.executable, __file__, '--worker', *sys.argv[1:]]
    pipes = {'stdin': subprocess.PIPE, 'stdout': subprocess.PIPE, 'bufsize': 0}
    workers = {
        release: subprocess.Popen(command, env=env, **pipes)
        for release, env in environments.items()
    }
    for worker in workers.values():
        worker.stdout.readline()  # The first turn loads the kernels.
    times = defaultdict(lambda: defaultdict(list))
    while any(worker.poll() is None for worker in workers.values()):
        for release, worker in workers.items():
            if worker.poll() is None:
                worker.stdin.write(b'\n')
                if line := worker.stdout.readline():
                    name, turn = json.loads(line)
                    times[name][release] += turn
                elif worker.wait():
                    sys.exit(f'The run of {release} failed')
    for name, releases in times.items():
        for release, steps in releases.items():
            print(f'{name}, {release}: {1000 * median(steps):.0f} ms a step')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument('--baseline', type=Path)
    parser.add_argument('--turns', type=int, default=6)
    parser.add_argument('--graphs', nargs='+', default=['ACL', 'IMDB', 'Cora'])
    parser.add_argument('--worker', action='store_true', help=argparse.SUPPRESS)
    args = parser.parse_args()
    (run_steps if args.worker else compare)(args)
