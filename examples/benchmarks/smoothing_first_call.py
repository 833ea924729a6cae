"""Times a process's first `NDLSFeatures()`, beside its import of PyG.

The graphs are random, with the sizes of Cora and PubMed. Times are CPU seconds.
"""

import argparse
import os
import subprocess
import sys
from tempfile import TemporaryDirectory

SIZES = {'Cora': (2708, 5278, 1433), 'PubMed': (19717, 44324, 500)}
FIRST_CALL = """
import sys, time, torch
start = time.process_time()
from torch_geometric.data import Data
imported = time.process_time() - start
from torch_geometric_ndls import NDLSFeatures

nodes, edges, features = map(int, sys.argv[1:])
data = Data(torch.rand(nodes, features), torch.randint(nodes, (2, edges)))
start = time.process_time()
NDLSFeatures()(data)
print(f'{time.process_time() - start:.2f} s; importing PyG takes {imported:.2f} s')
"""

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--sizes', nargs='+', choices=SIZES, default=list(SIZES))
    for name in parser.parse_args().sizes:
        with TemporaryDirectory() as cache:
            env = os.environ | {'NUMBA_CACHE_DIR': cache}
            command = [sys.executable, '-c', FIRST_CALL, *map(str, SIZES[name])]
            for state in ('an empty', 'a filled'):
                print(f'As large as {name}, with {state} cache: ', end='', flush=True)
                subprocess.run(command, env=env, check=True)
