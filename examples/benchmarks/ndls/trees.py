"""A random forest and XGBoost with neither, each and both smoothing stages."""

import pipelines
from harness import Benchmark, make_parser, print_table
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

# A stage that is on has no candidate None, so that each column is what it says.
FEATURES = {'feature_eps': (0.05, 0.1, 0.015), 'feature_hops': (200, 10)}
LABELS = {'label_eps': (0.05, 0.1, 0.015)}
STAGES = {
    'Neither': pipelines.NO_FEATURE_SMOOTHING | pipelines.NO_LABEL_SMOOTHING,
    'NDLS-F': FEATURES | pipelines.NO_LABEL_SMOOTHING,
    'NDLS-L': pipelines.NO_FEATURE_SMOOTHING | LABELS,
    'Both': FEATURES | LABELS,
}


def main():
    bench = Benchmark(make_parser(__doc__, ['PubMed']).parse_args())
    trees = bench.epochs(200)
    models = {
        'Random forest': RandomForestClassifier(trees),
        'XGBoost': XGBClassifier(
            n_estimators=trees, learning_rate=0.1, colsample_bytree=0.1, n_jobs=1
        ),
    }
    lines = []
    for graph in bench.args.datasets:
        data = bench.load(graph)
        for name, model in models.items():
            lines.append([graph, name])
            for stages, settings in STAGES.items():
                train = pipelines.trainer(
                    bench, model, **pipelines.AS_PUBLISHED | settings
                )
                row = bench.row(graph, f'{name}, {stages}', train, data)
                lines[-1].append(row.format())
    print_table(['Graph', 'Model', *STAGES], lines)


if __name__ == '__main__':
    main()
