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
from problems import PROBLEMS

from torch_geometric_ndls import finetune

MAIN = ['simple', 'scratch', 'gpt-gnn']
ALL = [*MAIN, 'gae', 'sage', 'infomax']
ABLATIONS = ['short', 'attributes', 'no-separation', 'edges', 'no-queue', 'text']
ROWS = {
    **dict.fromkeys(PROBLEMS, MAIN),
    **dict.fromkeys(['author-time', 'ratings', 'genres', 'imdb-replaced'], ALL),
    'venue-time': [*ALL, 'long', 'supervised', 'no-messages', *ABLATIONS],
}


def run_cell(problem, method, seed, args):
    """The scores of one run, with and without label smoothing."""
    if method == 'simple':
        return problem.simple(problem.graph)
    limit = {'max_steps': args.steps} if args.steps else {}
    folder = args.cache / 'models' / problem.source / method
    start, cached = time.process_time(), folder.exists()
    encoder = METHODS[method](problem, folder, seed, **limit)
    cell = {} if cached else {'pre-training s': time.process_time() - start}
    start = time.process_time()
    smooth = method in ('scratch', 'gpt-gnn', 'long', 'supervised', 'no-messages')
    tuned = finetune(
        encoder, problem.graph, problem.task, seed=seed, smooth_labels=smooth, **limit
    )

    cell['fine-tuning s'] = time.process_time() - start
    cell['steps'] = tuned.history[-1]['step']
    smoothing, tuned.smoothing = tuned.smoothing, None
    for split in ('val', 'test'):
        metrics = tuned.evaluate(problem.graph, split)
        cell[split], cell['share'] = metrics[tuned.task.monitor], metrics['share']
    if smooth and tuned.task.smoothed_type:
        cell['smoothed'], tuned.smoothing = cell['test'], smoothing
        if smoothing:
            cell['smoothed'] = tuned.evaluate(problem.graph)[tuned.task.monitor]
    return cell


def cached_cell(load, name, method, seed, args):
    file = args.cache / name / f'{method}-{seed}.json'
    if not file.exists():
        cell = run_cell(load(name), method, seed, args)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(cell))
    return json.loads(file.read_text())


def summary(cells, key):
    values = [cell[key] for cell in cells if key in cell]
    spread = f' ± {np.std(values, ddof=1):.3f}' if len(values) > 1 else ''
    return f'{np.mean(values):.3f}{spread}' if values else ''


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument('--problems', nargs='+', choices=PROBLEMS, default=PROBLEMS)
    parser.add_argument('--methods', nargs='+', choices=['simple', *METHODS])
    parser.add_argument('--seeds', type=int, default=3)
    parser.add_argument('--steps', type=int, help='the length of every training run')
    parser.add_argument('--validation', action='store_true', help='hide test scores')
    args = parser.parse_args()
    args.cache = args.root / 'gpt_gnn_results' / f'steps={args.steps or "default"}'

    load = cache(lambda name: PROBLEMS[name](args.root))
    keys = ['val', 'share', 'steps', 'pre-training s', 'fine-tuning s']
    keys += [] if args.validation else ['test', 'smoothed']
    print('problem', 'method', *keys, sep=' | ')
    for name in args.problems:
        for method in ROWS[name]:
            if args.methods is None or method in args.methods:
                seeds = range(1 if method == 'simple' else args.seeds)
                cells = [cached_cell(load, name, method, seed, args) for seed in seeds]
                columns = (summary(cells, key) for key in keys)
                print(name, method, *columns, sep=' | ', flush=True)


if __name__ == '__main__':
    main()
