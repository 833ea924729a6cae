"""NDLS-F and an MLP on ogbn-papers100M, out of core. It needs the `ogb` extra.

The features never enter memory. Run it again to resume after an interruption.
"""

import argparse
from pathlib import Path

import numpy as np

from torch_geometric_ndls import NDLSClassifier, Smoother, TorchModel
from torch_geometric_ndls.datasets import load_ogb, ogb_evaluator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', default='data')
parser.add_argument('--eps', type=float, default=0.03)
parser.add_argument('--max-hops', type=int, default=12)
parser.add_argument('--memory-limit', type=int, default=48 * 10**9, help='in bytes')
parser.add_argument('--hidden', type=int, nargs='+', default=[1024, 1024])
parser.add_argument('--device', default='cpu', help='for the MLP')
args = parser.parse_args()


def smooth_features(data, target):
    smoother = Smoother.from_data(data, r=0.5)
    limit = {'memory_limit': args.memory_limit}
    hops = smoother.hops(args.eps, args.max_hops, num_probes=16, **limit)
    smoother.smooth_file(data.x_path, target, hops, **limit)


data = load_ogb('ogbn-papers100M', args.root, out_of_core=True)
path = Path(data.x_path).with_name(f'x_eps{args.eps}_hops{args.max_hops}.npy')
if not path.exists():  # It exists only once it is complete.
    smooth_features(data, path)

# Smoothing the predictions would need the scores of every node in memory.
data.x = np.load(path, mmap_mode='r')
classifier = NDLSClassifier(
    TorchModel(hidden=args.hidden, batch_size=4096, lr=0.003, device=args.device),
    feature_eps=None,
    label_eps=None,
    known_labels=False,
    rounds=0,
    scaling='columns',
    components=None,
).fit(data)

evaluator = ogb_evaluator('ogbn-papers100M')
for split, rows in {'Validation': data.val_mask, 'Test': data.test_mask}.items():
    prediction = classifier.predict(data, rows=rows)
    scores = {'y_true': data.y[rows, None], 'y_pred': prediction[:, None]}
    print(f'{split} accuracy: {evaluator.eval(scores)["acc"]:.1%}')
