"""Times the first calls of a process, with an empty and with a filled kernel cache."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

FIRST_CALLS = """
import time, torch
from torch_geometric_ndls import local_smoothing_iterations, smooth

x, edge_index = torch.randn(1000, 128), torch.randint(1000, (2, 3000))
start = time.perf_counter()
smooth(x, edge_index, torch.randint(10, (1000,)))
middle = time.perf_counter()
local_smoothing_iterations(edge_index, 1000)
print(f'smooth {middle - start:.2f} s, then LSI {time.perf_counter() - middle:.2f} s')
"""

if __name__ == '__main__':
    with TemporaryDirectory() as cache:
        env = os.environ | {'NUMBA_CACHE_DIR': cache}
        for state in ('compiling', 'from the cache'):
            print(f'{state}: ', end='', flush=True)
            subprocess.run([sys.executable, '-c', FIRST_CALLS], env=env, check=True)
