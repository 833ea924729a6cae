"""Pre-trains GPT-GNN on ogbn-mag's training years, then classifies papers' venues."""

import argparse
from pathlib import Path

from torch_geometric_ndls import NodeClassification, finetune, pretrain
from torch_geometric_ndls.datasets import load_ogb, ogb_evaluator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', type=Path, default=Path('data'))
parser.add_argument('--steps', type=int, default=10_000)
parser.add_argument('--device', default='cpu')
args = parser.parse_args()
settings = {'max_steps': args.steps, 'device': args.device}

graph = load_ogb('ogbn-mag', args.root)
model = pretrain(
    graph,
    'paper',
    time_attr='year',
    max_time=2017,
    checkpoint_dir=args.root / f'mag_checkpoint_{args.steps}',
    **settings,
)
# OGB's protocol shows every paper the whole graph.
task = NodeClassification('paper')
tuned = finetune(model, graph, task, transductive=True, **settings)

papers, evaluator = graph['paper'], ogb_evaluator('ogbn-mag')
for split in ('val', 'test'):
    rows = papers[f'{split}_mask']
    y_pred = tuned.predict(graph, rows, known=papers.train_mask)
    score = evaluator.eval({'y_true': papers.y[rows, None], 'y_pred': y_pred[:, None]})
    print(f'{split} accuracy: {score["acc"]:.4f}')
