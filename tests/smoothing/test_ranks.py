import datetime
import socket

import numpy as np
import pytest
import torch
import torch.distributed as dist

from tests.ranks import process_group
from torch_geometric_ndls import smooth, smooth_file


def on_each_rank(rank, folder, *job):
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    timeout = datetime.timedelta(seconds=120)
    with process_group(f'file://{folder}/rendezvous', timeout, world_size=2, rank=rank):
        smooth_together(rank, folder, *job)


def smooth_together(rank, folder, x, settings, expected):
    settings = {**settings, 'group': dist.group.WORLD}
    assert smooth(x, **settings).equal(expected)
    assert smooth(x[:, 0], **settings).equal(expected[:, 0])  # One rank has no column.
    with pytest.raises(ValueError, match='The ranks differ in their features'):
        smooth(x + rank, **settings)
    with pytest.raises((ValueError, RuntimeError)[rank], match='x holds NaN'):
        smooth(x / rank, **settings)

    smooth_file(folder / 'x.npy', folder / 'out.npy', **settings)
    assert np.array_equal(np.load(folder / 'out.npy'), expected)

    # Only rank 0 looks into this folder, and the other must not wait for ever.
    with pytest.raises((ValueError, RuntimeError)[rank], match='holds something else'):
        smooth_file(folder / 'x.npy', folder / 'taken.npy', **settings)


def test_two_ranks_give_the_result_of_one(tmp_path, random_graph, monkeypatch):
    monkeypatch.setenv('GLOO_SOCKET_IFNAME', socket.if_indextoname(1))  # Loopback.
    edge_index, num_nodes, _ = random_graph(0, 200)
    x, hops = torch.randn(num_nodes, 39), torch.randint(20, (num_nodes,))
    settings = {'edge_index': edge_index, 'hops': hops, 'r': 0.5}
    np.save(tmp_path / 'x.npy', x)
    (tmp_path / 'taken.npy.partial').touch()
    arguments = (tmp_path, x, settings, smooth(x, **settings))
    torch.multiprocessing.start_processes(
        on_each_rank, arguments, nprocs=2, start_method='fork'
    )
