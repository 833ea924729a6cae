import signal
import threading

import pytest
import torch

from torch_geometric_ndls import local_smoothing_iterations, smooth
from torch_geometric_ndls.kernels import walk

PATH = torch.stack([torch.arange(99_999), torch.arange(1, 100_000)])


@pytest.mark.parametrize(
    ('name', 'call'),
    [
        ('sum_series', lambda: smooth(torch.ones(100_000, 7), PATH, 30_000)),
        ('sum_series', lambda: smooth(torch.ones(100_000, 200), PATH, 30_000)),
        (
            'advance',
            lambda: local_smoothing_iterations(PATH, eps=1e-3, max_hops=1000),
        ),
    ],
    ids=['shared tile', 'a tile each', 'hops'],
)
@pytest.mark.usefixtures('ctrl_c')
def test_ctrl_c_stops_every_thread(name, call, monkeypatch, num_threads):
    steps_after, original = [], getattr(walk, name)

    def interrupted(*args):
        if threading.current_thread() is threading.main_thread():
            steps_after.append(0)
            signal.raise_signal(signal.SIGINT)
        elif steps_after:
            steps_after.append(1)
        original(*args)

    monkeypatch.setattr(walk, name, interrupted)
    threads = threading.active_count()
    with num_threads(3), pytest.raises(KeyboardInterrupt):
        call()
    assert threading.active_count() == threads
    assert sum(steps_after) < 700  # Each tile would take over 1,000.
