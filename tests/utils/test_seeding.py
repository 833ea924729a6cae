import time
from concurrent.futures import ThreadPoolExecutor

import torch

from torch_geometric_ndls.utils.seeding import seeded, training_scope


def draw(seed):
    with seeded(seed):
        return [time.sleep(0.001) or torch.rand(()).item() for _ in range(5)]


def test_threads_keep_their_seeds():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(draw, range(8))) == list(map(draw, range(8)))


def test_a_caller_s_modes_do_not_reach_training():
    with torch.inference_mode(), torch.autocast('cpu'), training_scope():
        out = torch.nn.Linear(2, 2)(torch.ones(1, 2))
    assert (out.requires_grad, out.dtype) == (True, torch.float32)
