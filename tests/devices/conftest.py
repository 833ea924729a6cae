"""The tests in this folder run on each accelerator at hand, and on a simulated one.

`test_simulated.py` starts the simulated run, as does
`NDLS_SIMULATE=1 pytest tests/devices`.
"""

import os

import pytest
import torch

IS_SIMULATED = 'NDLS_SIMULATE' in os.environ
REAL = [name for name in ('cuda', 'mps') if getattr(torch, name).is_available()]

if IS_SIMULATED:
    from tests.devices import simulator

    collect_ignore = ['test_simulated.py']
elif not REAL:
    collect_ignore_glob = ['test_*_on_device.py']


def pytest_generate_tests(metafunc):
    if 'device' in metafunc.fixturenames:
        # MPS has all of CUDA's rules and more. Only smoothing takes another path there.
        rules = ['cuda', 'mps'] if 'smoothing' in metafunc.module.__name__ else ['mps']
        metafunc.parametrize('device', rules if IS_SIMULATED else REAL, indirect=True)


@pytest.fixture
def device(request):
    torch.manual_seed(0)
    if not IS_SIMULATED:
        return torch.device(request.param, 0)
    simulator.state.is_mps = request.param == 'mps'
    return torch.device(simulator.NAME, 0)


@pytest.fixture
def waits():
    """A list that gains the line of each wait for the device."""
    if not IS_SIMULATED:
        pytest.skip('only the simulated device counts waits')
    simulator.state.waits.clear()
    return simulator.state.waits
