import importlib
import os
import platform
import subprocess
import sys
from unittest import mock

import pytest
import torch

from torch_geometric_ndls import local_smoothing_iterations, smooth
from torch_geometric_ndls.kernels.jit import _checksum, kernel

ON_ANOTHER_CPU = """
import sys, torch
from torch_geometric_ndls import local_smoothing_iterations, smooth
from torch_geometric_ndls.kernels.walk import sum_series
from torch_geometric_ndls.smoothing import sparse

sparse.MAX_SMALL_SIZE = 0
x, edge_index = torch.load(sys.argv[1])
hops = local_smoothing_iterations(edge_index, len(x))
torch.save((hops, smooth(x, edge_index, hops)), sys.argv[1])
print(*sum_series.inspect_asm().values())
"""


def test_a_kernel_runs_where_it_cannot_be_cached():
    assert kernel(eval('lambda a: a + 1'))(1) == 2


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ('AVX2', 'AVX512')
    or platform.system() != 'Linux',
    reason='needs Linux on a CPU with AVX2',
)
def test_kernels_are_right_and_vectorised_without_avx512(tmp_path):
    generator, file = torch.Generator().manual_seed(0), tmp_path / 'tensors.pt'
    x = torch.randn(100, 40, generator=generator)
    edge_index = torch.randint(100, (2, 160), generator=generator)
    torch.save((x, edge_index), file)
    cpu = {'NUMBA_CPU_NAME': 'haswell', 'NUMBA_CPU_FEATURES': '+avx2,+fma'}
    assembly = subprocess.check_output(
        [sys.executable, '-c', ON_ANOTHER_CPU, file],
        env=os.environ | cpu | {'NUMBA_CACHE_DIR': str(tmp_path)},
        text=True,
    )
    sums = [line for line in assembly.splitlines() if 'vaddps' in line]
    assert sums and all('%ymm' in line for line in sums) and '%zmm' not in assembly

    hops, out = torch.load(file)
    assert hops.equal(local_smoothing_iterations(edge_index, 100))
    torch.testing.assert_close(out, smooth(x, edge_index, hops))


def test_a_change_to_an_imported_file_renews_the_cache(tmp_path, monkeypatch):
    package = tmp_path / 'upgraded'
    package.mkdir()
    (package / 'middle.py').write_text('from .last import VALUE\n')
    (package / 'first.py').write_text(
        'from torch_geometric_ndls.kernels.jit import kernel\n'
        'from .middle import VALUE\n'
        '@kernel\n'
        'def value(): return VALUE\n'
    )
    monkeypatch.syspath_prepend(tmp_path)

    def start_with(value):
        (package / 'last.py').write_text(f'VALUE = {value}\n')
        _checksum.cache_clear()
        with mock.patch.dict(sys.modules):
            function = importlib.import_module('upgraded.first').value
            return function(), len(function.stats.cache_hits)

    assert [start_with(value) for value in (1, 1, 22)] == [(1, 0), (1, 1), (22, 0)]
