"""The defaults on graphs of many kinds, beside XGBoost and GraphSAGE."""

from functools import partial
from itertools import chain

import numpy as np
from boosting import ten_lines
from graphs import labelled_store
from harness import Benchmark, make_parser, print_table
from sage import tuned_sage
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
    'CS': 'Accuracy',
    'ogbn-arxiv': 'Accuracy',
}
COLUMNS = {
    'xgboost': ['Ten lines of XGBoost', 'CPU seconds'],
    'sage': ['GraphSAGE', 'CPU seconds'],
    'default': ['Defaults', 'With known labels', 'CPU seconds'],
}


def fit(data, seed, epochs):
    """Returns the predictions without and with the training labels.

    The time is that of the fit and of both predictions.
    """
    y, base = labelled_store(data).y, epochs and TorchModel(epochs=epochs)
    is_amount = y.dim() == 1 and y.is_floating_point()
    model = (NDLSRegressor if is_amount else NDLSClassifier)(base, seed=seed).fit(data)
    predict = model.predict if y.is_floating_point() else model.predict_proba
    return [predict(data), predict(data, known='train_mask')]


def measure(bench, graph, split, method):
    """A method's cells. Each seed has its own split, where the graph has several."""
    metric = METRICS[GRAPHS[graph]]
    trainers = {
        'xgboost': lambda *job: [ten_lines(*job, bench.epochs(1000))],
        'sage': lambda data, _: [tuned_sage(data, metric, bench.epochs(300))],
        'default': partial(fit, epochs=bench.args.epochs),
    }
    scores, seconds = [], []
    for seed in range(bench.args.seeds):
        data = bench.load(graph, seed)
        store = labelled_store(data)
        if method == 'sage' and (store is not data or data.x is None):
            return ['', '']
        mask = store[f'{split}_mask']
        run = bench.run(graph, f'defaults, {method}', trainers[method], data, seed, {})
        scores.append([100 * metric(store.y[mask], out[mask]) for out in run.scores])
        seconds.append(run.seconds)
    cells = [f'{each.mean():.1f} ± {each.std():.1f}' for each in np.array(scores).T]
    print(graph, method, cells, np.round(seconds, 1), flush=True)
    return [*cells, f'{np.mean(seconds):.1f}']


def main():
    parser = make_parser(__doc__, list(GRAPHS), seeds=5)
    parser.add_argument('--split', default='test', choices=['val', 'test'])
    parser.add_argument('--methods', nargs='+', default=list(COLUMNS), choices=COLUMNS)
    args = parser.parse_args()
    bench, lines = Benchmark(args), []
    for graph in args.datasets:
        parts = [measure(bench, graph, args.split, method) for method in args.methods]
        lines.append([graph, GRAPHS[graph], *chain(*parts)])
    titles = chain(*(COLUMNS[method] for method in args.methods))
    print_table(['Graph', 'Metric', *titles], lines)


if __name__ == '__main__':
    main()
