"""Fine-tunes after each kind of pre-training, and prints the test scores.

    python examples/benchmarks/gpt_gnn/run.py --root data

Every pre-trained model and every result is cached, so a stopped run goes on. Delete
ROOT/gpt_gnn_results after a change to the code.
"""

import argparse
import json
import time
from functools import cache
from pathlib import Path

import numpy as np
from methods import METHODS
from problems import FEW_LABELS, MANY_LABELS, PROBLEMS

from torch_geometric_ndls import finetune

MAIN = ['simple', 'scratch', 'gpt-gnn']
OTHERS = ['gae', 'sage', 'infomax', 'attributes', 'no-separation', 'edges', 'no-queue']
ROWS = {
    **dict.fromkeys(PROBLEMS, MAIN),
    **{name: [*MAIN, 'no-closed-form'] for name in (*FEW_LABELS, *MANY_LABELS)},
    'Cora': [*MAIN, 'no-closed-form', *OTHERS],
    'venue-time': [*MAIN, 'text', *OTHERS],
}


def run_cell(problem, method, seed, args):
    """The scores of one run, at the defaults and for the network alone."""
    if method == 'simple':
        return problem.simple(problem.graph, seed)
    limit = {'max_steps': args.steps} if args.steps else {}
    folder = args.cache / 'models' / problem.source / f'{method}-{seed}'
    start, cached = time.process_time(), folder.exists()
    encoder = METHODS[method](problem, folder, seed, **limit)
    cell = (
        {}
        if cached or method == 'scratch'
        else {'pre-training s': time.process_time() - start}
    )
    if args.network_only:
        limit |= {'smooth_labels': False}
    start = time.process_time()
    tuned = finetune(encoder, problem.graph, problem.task, seed=seed, **limit)
    cell['fine-tuning s'] = time.process_time() - start
    cell['steps'] = tuned.history[-1]['step']

    def score(split, model=tuned):
        return model.evaluate(problem.graph, split, known='train_mask')[problem.metric]

    if not args.network_only:
        cell |= {'val': score('val'), 'test': score('test'), 'blend': tuned.known_blend}
    if tuned.row_model is not None:  # The same as the row 'simple'.
        cell |= {f'row model {s}': score(s, tuned.row_model) for s in ('val', 'test')}
    tuned.smoothing = None
    return cell | {'network val': score('val'), 'network test': score('test')}


def cached_cell(load, name, method, seed, args):
    file = args.cache / name / f'{method}-{seed}{"-network" * args.network_only}.json'
    if not file.exists():
        cell = run_cell(load(name), method, seed, args)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(cell))
    return json.loads(file.read_text())


def summary(cells, key):
    values = [cell[key] for cell in cells if key in cell]
    spread = f' ± {np.std(values, ddof=1):.4f}' if len(values) > 1 else ''
    return f'{np.mean(values):.4f}{spread}' if values else ''


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument('--problems', nargs='+', choices=PROBLEMS, default=PROBLEMS)
    parser.add_argument('--methods', nargs='+', choices=['simple', *METHODS])
    parser.add_argument('--seeds', type=int, default=3)
    parser.add_argument('--steps', type=int, help='the length of every training run')
    parser.add_argument('--network-only', action='store_true', help='skip later steps')
    parser.add_argument('--validation', action='store_true', help='hide test scores')
    args = parser.parse_args()
    args.cache = args.root / 'gpt_gnn_results' / f'steps={args.steps or "default"}'

    load = cache(lambda name: PROBLEMS[name](args.root))
    keys = [
        'val',
        'network val',
        'row model val',
        'blend',
        'steps',
        'pre-training s',
        'fine-tuning s',
    ]
    keys += [] if args.validation else ['test', 'network test', 'row model test']
    print('problem', 'method', *keys, sep=' | ')
    for name in args.problems:
        for method in ROWS[name]:
            if args.methods is None or method in args.methods:
                seeds = range(args.seeds)
                cells = [cached_cell(load, name, method, seed, args) for seed in seeds]
                columns = (summary(cells, key) for key in keys)
                print(name, method, *columns, sep=' | ', flush=True)


if __name__ == '__main__':
    main()
