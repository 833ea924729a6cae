"""A task of one's own: counts on nodes, under a Poisson likelihood."""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from torch_geometric.datasets import KarateClub

from torch_geometric_ndls import (
    FineTuned,
    NodeTask,
    Target,
    finetune,
    pretrain,
    transfer_split,
)


class Counts(Target):
    monitor = 'log_likelihood'  # The metric that validation maximises.

    def loss(self, out, y):
        return F.poisson_nll_loss(out, y)

    def predict(self, out):
        return out.exp()

    def metrics(self, predictions, y):
        loss = F.poisson_nll_loss(predictions, y, log_input=False, full=True)
        return {'log_likelihood': -loss.item()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--root', type=Path, default=Path('data'))
    parser.add_argument('--steps', type=int, default=100)
    args = parser.parse_args()
    torch.manual_seed(0)

    graph = transfer_split(KarateClub()[0]).finetune
    graph.visits = torch.poisson(1 + 3 * graph.y.float())
    model = pretrain(graph, max_steps=args.steps)

    task = NodeTask(Counts('visits'))
    tuned = finetune(model, graph, task, max_steps=args.steps)
    tuned.save(args.root / 'visits_model')
    tuned = FineTuned.load(args.root / 'visits_model', task=task)
    print(tuned.evaluate(graph, 'test'), tuned.predict(graph, 'test_mask'))


if __name__ == '__main__':
    main()
