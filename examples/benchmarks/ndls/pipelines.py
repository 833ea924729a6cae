"""The forms of NDLS in the tables."""

import copy

from harness import grid

from torch_geometric_ndls import NDLSClassifier, NDLSLabels, TorchModel

NO_FEATURE_SMOOTHING = {'feature_eps': None, 'components': None}
NO_LABEL_SMOOTHING = {'label_eps': None}
# The paper has no retraining, no projection and no mixing back of the input.
AS_PUBLISHED = {'rounds': 0, 'known_labels': False, 'components': None, 'alpha': 0.0}
# No node comes this close to its limit unless it has reached it, so the cap decides.
TINY_EPS = 1e-9
FIXED_DEPTH = {
    'feature_eps': (TINY_EPS, None),
    'feature_hops': (10, 2, 4, 20, 40),
    'label_eps': (TINY_EPS, None),
    'label_hops': (2, 1, 4, 10, 20),
}
LABEL_GRID = grid(eps=[0.3, 0.1, 0.05, 0.015], max_hops=[10, 200], r=[0.5])


def fitter(bench, estimator=None, **settings):
    """Returns `fit(data, seed)` for a classifier, by default the default one."""
    if estimator is None and bench.args.epochs:
        estimator = TorchModel(epochs=bench.args.epochs)

    def fit(data, seed):
        return NDLSClassifier(estimator, seed=seed, **settings).fit(data)

    return fit


def trainer(bench, estimator=None, **settings):
    """Returns `train(data, seed)`, which gives the probabilities of all nodes."""
    fit = fitter(bench, estimator, **settings)
    return lambda data, seed: fit(data, seed).predict_proba(data)


def smooth_labels(data, scores, **settings):
    data = copy.copy(data)
    data.y_soft = scores
    return NDLSLabels(**settings)(data).y_soft
