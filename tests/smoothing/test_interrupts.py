import signal
import threading

import pytest
import torch

from torch_geometric_ndls import local_smoothing_iterations, smooth
from torch_geometric_ndls.kernels import influence, smoothing
from torch_geometric_ndls.kernels.tickets import END, NEXT

PATH = torch.stack([torch.arange(99_999), torch.arange(1, 100_000)])


@pytest.mark.parametrize(
    ('module', 'name', 'call'),
    [
        (smoothing, 'advance', lambda: smooth(torch.ones(100_000, 7), PATH, 30_000)),
        (smoothing, 'advance', lambda: smooth(torch.ones(100_000, 200), PATH, 30_000)),
        (
            influence,
            'walk_and_measure',
            lambda: local_smoothing_iterations(PATH, eps=1e-3, max_hops=10**9),
        ),
    ],
    ids=['shared tile', 'a tile each', 'hops'],
)
def test_ctrl_c_stops_every_thread(module, name, call, monkeypatch, num_threads):
    boards, original = [], getattr(module, name)

    def interrupted(*args):
        boards.append(args[-1])
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        original(*args)

    monkeypatch.setattr(module, name, interrupted)
    threads = threading.active_count()
    with num_threads(3), pytest.raises(KeyboardInterrupt):
        call()
    assert threading.active_count() == threads
    assert module is influence or all(board[NEXT] < board[END] for board in boards)
