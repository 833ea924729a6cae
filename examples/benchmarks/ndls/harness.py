"""Runs, caches and prints the cells of the accuracy tables."""

import argparse
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import torch
from graphs import labelled_store, load
from matplotlib.figure import Figure


def make_parser(description, datasets, seeds=10):
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add('--root', type=Path, default=Path('data'))
    add('--datasets', nargs='+', default=datasets)
    add('--seeds', type=int, default=seeds)
    add('--epochs', type=int, help='cap every training run')
    add('--configs', type=int, help='cap the settings that a baseline tries')
    add('--nodes', type=int, help='cut each graph down to about this many nodes')
    add('--cache', type=Path, help='default: ROOT/ndls_results')
    add('--figures', type=Path, help='write the plots to this folder')
    return parser


def grid(**choices):
    return [
        dict(zip(choices, values, strict=True)) for values in product(*choices.values())
    ]


def accuracy(scores, data, split):
    store = labelled_store(data)
    mask = store[f'{split}_mask']
    return 100 * float((scores[mask].argmax(dim=1) == store.y[mask]).float().mean())


@dataclass
class Run:
    scores: torch.Tensor
    seconds: float


@dataclass
class Row:
    """One method on one graph: a run for each seed."""

    data: object
    runs: list
    config: dict

    def accuracies(self, split):
        return np.array([accuracy(run.scores, self.data, split) for run in self.runs])

    @property
    def seconds(self):
        return np.mean([run.seconds for run in self.runs])

    def format(self, split='test'):
        values = self.accuracies(split)
        return f'{values.mean():.1f} ± {values.std():.1f}'


class Benchmark:
    """Keeps each run's predictions on disk, so that a table can be resumed.

    The cache does not notice changes to the code: delete it after one.

    Times are CPU seconds on one thread, from the raw graph to all predictions.
    """

    def __init__(self, args):
        torch.set_num_threads(1)
        self.args = args
        cache = args.cache or args.root / 'ndls_results'
        self.folder = cache / f'epochs={args.epochs},nodes={args.nodes}'

    def load(self, name, split=0):
        return load(name, self.args.root, self.args.nodes, split)

    def epochs(self, wanted):
        return min(wanted, self.args.epochs or wanted)

    def run(self, graph, method, train, data, seed, config):
        """Calls `train(data, seed, **config)`, which returns `[N, C]` scores."""
        settings = ''.join(f'{key}={value},' for key, value in config.items())
        path = self.folder / graph / method / f'{settings}seed={seed}.pt'
        if not path.exists():
            torch.manual_seed(seed)
            start = time.process_time()
            scores = train(data, seed, **config)
            run = Run(scores, time.process_time() - start)
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.save(vars(run), path.with_suffix('.part'))
            path.with_suffix('.part').replace(path)
        return Run(**torch.load(path, weights_only=True))

    def row(self, graph, method, train, data, configs=({},), seeds=None):
        """Picks a setting by validation accuracy at seed 0, then runs all seeds."""

        def validation(config):
            run = self.run(graph, method, train, data, 0, config)
            return accuracy(run.scores, data, 'val')

        best = max(configs[: self.args.configs], key=validation)
        seeds = range(min(seeds or self.args.seeds, self.args.seeds))
        runs = [self.run(graph, method, train, data, seed, best) for seed in seeds]
        row = Row(data, runs, best)
        summary = f'validation {row.format("val")}, {row.seconds:.1f} s'
        print(f'{graph}, {method} {best}: {summary}', flush=True)
        return row

    def classifier_rows(self, graph, method, fit, data, seeds=None):
        """Two rows from each `fit(data, seed)`: without and with known labels."""
        fitted = {}

        def plain(data, seed):
            fitted[seed] = fit(data, seed)
            return fitted[seed].predict_proba(data)

        def informed(data, seed):
            classifier = fitted.pop(seed) if seed in fitted else fit(data, seed)
            return classifier.predict_proba(data, known='train_mask')

        first = self.row(graph, method, plain, data, seeds=seeds)
        second = self.row(graph, f'{method}, known', informed, data, seeds=seeds)
        for run, first_run in zip(second.runs, first.runs, strict=True):
            run.seconds = first_run.seconds
        return first, second

    def follow(self, graph, method, base, step, configs=({},)):
        """A row that passes each run of `base` through `step(data, scores)`."""

        def train(data, seed, **config):
            return step(data, base.runs[seed].scores, **config)

        row = self.row(graph, method, train, base.data, configs, len(base.runs))
        for run, base_run in zip(row.runs, base.runs, strict=True):
            run.seconds += base_run.seconds
        return row

    def save_figure(self, figure, name):
        if self.args.figures is not None:
            self.args.figures.mkdir(parents=True, exist_ok=True)
            figure.savefig(self.args.figures / f'{name}.png', dpi=110)


def new_figure(titles):
    """A figure with a row of titled panels."""
    figure = Figure(figsize=(3.6 * len(titles) + 0.6, 3.6), layout='constrained')
    panels = figure.subplots(1, len(titles), squeeze=False)[0]
    for ax, title in zip(panels, titles, strict=True):
        ax.set_title(title)
        ax.grid(alpha=0.3)
    panels[0].set_ylabel('Test accuracy (%)')
    return figure, panels


def print_table(header, rows):
    print()
    for cells in [header, ['---'] * len(header), *rows]:
        print('| ' + ' | '.join(map(str, cells)) + ' |')
