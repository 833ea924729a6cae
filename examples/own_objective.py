"""Pre-trains with an objective of one's own: how many links does a node have?"""

import torch
import torch.nn.functional as F
from torch_geometric.datasets import KarateClub

from torch_geometric_ndls import Objective, embed, pretrain


class CountLinks(Objective):
    """Predicts each target's number of neighbours, while some of them are masked."""

    def __init__(self, encoder, node_types, mask_ratio=0.7):
        super().__init__(encoder, node_types)
        self.mask_ratio = mask_ratio
        self.head = torch.nn.Linear(self.channels, 1)

    def masking(self, graph, node_type):  # The keywords of MaskTargets.
        return {'mask_ratio': self.mask_ratio, 'separate_nodes': False}

    def settings(self):  # What load() gives the constructor.
        return {**super().settings(), 'mask_ratio': self.mask_ratio}

    def forward(self, batch):
        z = self.embed_batch(batch).targets
        target = torch.cat([links[0] for links in batch.linked.values()])
        count = target.bincount(minlength=len(z)).to(z)
        return {'loss': F.mse_loss(self.head(z)[:, 0], count.log1p())}


if __name__ == '__main__':
    data = KarateClub()[0]
    model = pretrain(data, objective=CountLinks, mask_ratio=0.5, max_steps=20)
    print(model.history[-1], embed(model, data).shape)
