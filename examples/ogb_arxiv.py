"""NDLS on ogbn-arxiv, scored by OGB's evaluator. It needs the `ogb` extra."""

import argparse

from torch_geometric_ndls import NDLSClassifier, TorchModel
from torch_geometric_ndls.datasets import load_ogb, ogb_evaluator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', default='data')
parser.add_argument('--hidden', type=int, nargs='+', default=[512, 512])
parser.add_argument('--device', default='cpu')
args = parser.parse_args()

data = load_ogb('ogbn-arxiv', args.root)
classifier = NDLSClassifier(
    TorchModel(hidden=args.hidden, device=args.device),
    # Each candidate for the features trains a model, so there are few.
    feature_eps=(0.05, 0.1, 0.015),
    feature_hops=10,
    scaling='columns',
    components=None,
    rounds=(0, 1),
).fit(data)
print(f'Chosen on validation: {classifier.best_params_}')

prediction = classifier.predict(data, known='train_mask')
evaluator = ogb_evaluator('ogbn-arxiv')
for split, rows in {'Validation': data.val_mask, 'Test': data.test_mask}.items():
    scores = {'y_true': data.y[rows, None], 'y_pred': prediction[rows, None]}
    print(f'{split} accuracy: {evaluator.eval(scores)["acc"]:.1%}')
