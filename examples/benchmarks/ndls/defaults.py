"""The defaults on graphs of many kinds, beside their base model and XGBoost."""

from collections import Counter
from functools import partial

import numpy as np
from boosting import ten_lines
from graphs import labelled_store
from harness import Benchmark, make_parser, print_table
from sklearn import metrics

from torch_geometric_ndls import NDLSClassifier, NDLSRegressor, TorchModel


def decisions(out):
    return out.argmax(dim=1) if out.is_floating_point() else out


METRICS = {
    'Accuracy': lambda y, out: metrics.accuracy_score(y, decisions(out)),
    'Macro-F1': lambda y, out: metrics.f1_score(y, decisions(out), average='macro'),
    'ROC AUC': lambda y, out: metrics.roc_auc_score(y, out[:, 1]),
    'R²': metrics.r2_score,
}
GRAPHS = {
    'Tolokers': 'ROC AUC',
    'Minesweeper': 'ROC AUC',
    'HGB-DBLP': 'Macro-F1',
    'HGB-IMDB': 'Macro-F1',
    'AMiner': 'Accuracy',
    'Chameleon': 'R²',
    'Actor': 'Accuracy',
    'Cora': 'Accuracy',
    'CiteSeer': 'Accuracy',
    'PubMed': 'Accuracy',
}
NO_GRAPH = {'feature_eps': None, 'components': None, 'label_eps': None}


def fit(data, seed, epochs, **settings):
    """Returns the predictions without and with the training labels, and the choice."""
    y, base = labelled_store(data).y, epochs and TorchModel(epochs=epochs)
    if y.dim() == 1 and y.is_floating_point():
        model = NDLSRegressor(base, seed=seed, **settings)
    else:
        rounds = {'rounds': 0} if settings else {}
        model = NDLSClassifier(base, seed=seed, **settings, **rounds)
    model.fit(data)
    predict = model.predict if y.is_floating_point() else model.predict_proba
    chosen = model.best_params_ | (model.known_params_ or {})
    return {
        'plain': predict(data),
        'known': predict(data, known='train_mask'),
        'choice': f'{chosen["model"]} on {", ".join(chosen["blocks"])}',
    }


def measure(bench, graph, split, methods):
    """A table row. Each seed has its own split, where the graph has several."""
    trainers = {
        'base': partial(fit, epochs=bench.args.epochs, **NO_GRAPH),
        'xgboost': lambda *job: {'plain': ten_lines(*job, bench.epochs(1000))},
        'default': partial(fit, epochs=bench.args.epochs),
    }
    scores, seconds, choices = {}, [], Counter()
    for seed in range(bench.args.seeds):
        data = bench.load(graph, seed)
        store = labelled_store(data)
        mask = store[f'{split}_mask']
        for method in methods:
            run = bench.run(
                graph, f'defaults, {method}', trainers[method], data, seed, {}
            )
            for key in ('plain', 'known') if method == 'default' else ('plain',):
                score = METRICS[GRAPHS[graph]](store.y[mask], run.scores[key][mask])
                scores.setdefault((method, key), []).append(100 * score)
            if method == 'default':
                seconds.append(run.seconds)
                choices[run.scores['choice']] += 1
    cells = [f'{np.mean(each):.1f} ± {np.std(each):.1f}' for each in scores.values()]
    print(graph, cells, dict(choices), flush=True)
    return [
        graph,
        GRAPHS[graph],
        *cells,
        *([f'{np.mean(seconds):.0f}'] if seconds else []),
    ]


def main():
    titles = {
        'base': ['Base MLP'],
        'xgboost': ['Ten lines of XGBoost'],
        'default': ['Defaults', 'With known labels', 'CPU seconds'],
    }
    parser = make_parser(__doc__, list(GRAPHS), seeds=5)
    parser.add_argument('--split', default='test', choices=['val', 'test'])
    parser.add_argument('--methods', nargs='+', default=list(titles), choices=titles)
    args = parser.parse_args()
    bench, methods = Benchmark(args), [name for name in titles if name in args.methods]
    lines = [measure(bench, graph, args.split, methods) for graph in args.datasets]
    print_table(
        ['Graph', 'Metric', *(t for name in methods for t in titles[name])], lines
    )


if __name__ == '__main__':
    main()
