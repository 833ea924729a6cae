"""Smooths a feature file on several processes or machines that share a folder.

torchrun --nproc-per-node 2 distributed_smoothing.py edge_index.npy x.npy out.npy
"""

import argparse
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist

from torch_geometric_ndls import Smoother

parser = argparse.ArgumentParser(description=__doc__)
for name in ('edge_index', 'source', 'target'):
    parser.add_argument(name, help='a .npy file')
args = parser.parse_args()

# Ranks with fewer columns wait for the others, by default only for 30 minutes.
dist.init_process_group('gloo', timeout=timedelta(days=1))
edge_index = torch.from_numpy(np.load(args.edge_index, mmap_mode='c'))
num_nodes = len(np.load(args.source, mmap_mode='r'))
smoother = Smoother.from_edge_index(edge_index, num_nodes)
hops = smoother.hops(eps=0.05, max_hops=20)  # The same on every rank.
smoother.smooth_file(args.source, args.target, hops, group=dist.group.WORLD)
dist.destroy_process_group()
