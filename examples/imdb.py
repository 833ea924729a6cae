"""Pre-trains on IMDB, then fine-tunes in a loop of one's own."""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from torch_geometric.datasets import IMDB
from torch_geometric.loader import NodeLoader

from torch_geometric_ndls import BudgetSampler, embed, pretrain

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', type=Path, default=Path('data'))
parser.add_argument('--steps', type=int)
parser.add_argument('--epochs', type=int, default=15)
args = parser.parse_args()
torch.manual_seed(0)

graph = IMDB(args.root / 'IMDB')[0]
model = pretrain(graph, 'movie', max_steps=args.steps)

prepared, movies = model.prepare(graph), graph['movie']
loader = NodeLoader(
    prepared,
    BudgetSampler(prepared, width=256, depth=3),
    input_nodes=('movie', movies.train_mask),
    batch_size=128,
    shuffle=True,
)
encoder, head = model.encoder, torch.nn.Linear(model.channels, 3)
encoder.set_pace(1)  # With 400 labels, let all layers learn at the full rate.
optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], lr=1e-3)

best_val = test = 0.0
for _ in range(args.epochs):
    encoder.train()
    for batch in loader:
        size = batch['movie'].batch_size
        z = encoder(batch.x_dict, batch.edge_index_dict)['movie'][:size]
        optimizer.zero_grad()
        F.cross_entropy(head(z), batch['movie'].y[:size]).backward()
        optimizer.step()

    correct = head(embed(encoder, graph, 'movie')).argmax(dim=1).eq(movies.y).float()
    if (val := correct[movies.val_mask].mean()) > best_val:
        best_val, test = val, correct[movies.test_mask].mean()
print(f'Validation accuracy: {best_val:.3f}, test accuracy: {test:.3f}')
