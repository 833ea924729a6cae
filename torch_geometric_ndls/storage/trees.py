"""Takes the arrays out of scikit-learn's boosted trees, to store them as they are."""

from typing import Any

import numpy as np
import torch


def tree_arrays(model: Any) -> dict[str, Any]:
    """The fields of ``BoostedTrees`` for a fitted ``HistGradientBoosting`` model.

    It must have the default loss and no categorical features.
    """
    trees = [tree.nodes for each_round in model._predictors for tree in each_round]
    sizes = [len(tree) for tree in trees]
    roots = np.cumsum(sizes) - sizes
    nodes = np.concatenate(trees)
    children = np.stack([nodes['left'], nodes['right']], axis=1)
    children = children + roots.repeat(sizes)[:, None]
    leaves = nodes['is_leaf'].nonzero()[0]
    children[leaves] = leaves[:, None]
    return {
        'baseline': torch.tensor(model._baseline_prediction).flatten(),
        'roots': torch.tensor(roots).view(len(model._predictors), -1),
        'children': torch.tensor(children, dtype=torch.int32),
        'feature': torch.tensor(nodes['feature_idx'].astype(np.int32)),
        'threshold': torch.tensor(nodes['num_threshold'].astype(np.float64)),
        'nan_goes_right': torch.tensor(nodes['missing_go_to_left'] == 0),
        'value': torch.tensor(nodes['value'].astype(np.float64)),
        'n_features_in_': int(model.n_features_in_),
        'classes_': model.classes_.tolist() if hasattr(model, 'classes_') else None,
    }
