"""Pre-trains on the papers before 2014, then ranks the venues of later ones."""

import argparse
from pathlib import Path

import torch
from acl import TIMES, VENUE, load_acl

from torch_geometric_ndls import (
    GPTGNN,
    HGTEncoder,
    NeighborRanking,
    finetune,
    pretrain,
    transfer_split,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', type=Path, default=Path('data'))
parser.add_argument('--steps', type=int, help='the length of every training run')
args = parser.parse_args()
limit = {'max_steps': args.steps} if args.steps else {}

past, graph = transfer_split(
    load_acl(args.root), 'paper', times=TIMES, time_attr='year', label_fraction=0.1
)
pretrain(past, 'paper', time_attr='year', **limit).save(args.root / 'acl_model')

torch.manual_seed(0)
encoders = {
    'from scratch': HGTEncoder.for_graph(graph),
    'pre-trained': GPTGNN.load(args.root / 'acl_model'),
}
for name, encoder in encoders.items():
    tuned = finetune(encoder, graph, NeighborRanking(VENUE), time_attr='year', **limit)
    print(f'Test MRR, {name}: {tuned.evaluate(graph)["mrr"]:.3f}')
