import threading

import pytest
import torch

from torch_geometric_ndls.kernels import openmp
from torch_geometric_ndls.kernels.openmp import map_on_torch_threads


@pytest.fixture(autouse=True, params=['openmp', 'none found'])
def runtime(request, monkeypatch):
    monkeypatch.setattr(torch, 'get_num_threads', lambda: 2)
    if request.param != 'openmp':
        monkeypatch.setattr(openmp, '_find_runtime', lambda: None)


def test_items_run_side_by_side_and_come_back_in_order():
    both = threading.Barrier(2, timeout=60)

    def double(item):
        both.wait()
        return 2 * item

    assert map_on_torch_threads(double, range(6)) == [0, 2, 4, 6, 8, 10]


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        map_on_torch_threads(lambda item: 1 / item, [2, 1, 0])
