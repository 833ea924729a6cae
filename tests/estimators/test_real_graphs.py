"""The defaults on real graphs. No test label is read."""

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid

from torch_geometric_ndls import NDLSClassifier


def test_cora(real_data):
    data = Planetoid(real_data('Planetoid/Cora').parent, 'Cora')[0]
    assert NDLSClassifier().fit(data).best_score_ > 0.815


def gain_on_actor(arrays, split):
    data = Data(
        x=arrays['node_features'],
        y=arrays['node_labels'],
        edge_index=arrays['edges'].t(),
        train_mask=arrays['train_masks'][split],
        val_mask=arrays['val_masks'][split],
    )
    base = NDLSClassifier(feature_eps=None, components=None, label_eps=None, rounds=0)
    # The held-out nodes chose nothing, for either model.
    held_out = data.val_mask & (torch.arange(data.num_nodes) % 2 == 0)
    data.val_mask = data.val_mask & ~held_out
    scores = [clf.fit(data).score(data, held_out) for clf in (NDLSClassifier(), base)]
    return scores[0] - scores[1]


def test_actor_is_no_worse_than_the_base_model(real_data):
    arrays = {
        k: torch.from_numpy(v) for k, v in np.load(real_data('actor.npz')).items()
    }
    # On one split's 1,200 nodes, the difference has a standard error of 0.015.
    assert np.mean([gain_on_actor(arrays, split) for split in range(3)]) > -0.02
