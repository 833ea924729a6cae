"""Pre-trains on MovieTweetings with several processes. Start it with `torchrun`."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist

from torch_geometric_ndls import pretrain
from torch_geometric_ndls.datasets import MovieTweetings

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument('--root', type=Path, default=Path('data'))
parser.add_argument('--steps', type=int, default=200)
args = parser.parse_args()

dist.init_process_group()
device = 'cpu'
if torch.cuda.is_available():
    device = f'cuda:{os.environ["LOCAL_RANK"]}'
    torch.cuda.set_device(device)

graph = MovieTweetings(args.root / 'MovieTweetings')[0]
settings = {'max_steps': args.steps, 'device': device, 'callback': print}
model = pretrain(graph, 'movie', text_attr='title', **settings)
if dist.get_rank() == 0:
    model.save(args.root / 'movie_model')
dist.destroy_process_group()
