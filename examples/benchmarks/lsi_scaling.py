"""Times the LSI on a power-law graph, and on one of ten times the size."""

import argparse
from functools import partial

from smoothing_graphs import power_law, timed

from torch_geometric_ndls import local_smoothing_iterations

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--nodes', type=int, default=10**6)
    parser.add_argument('--repeats', type=int, default=2)
    args = parser.parse_args()
    lsi = partial(local_smoothing_iterations, eps=0.001, max_hops=10, num_probes=16)
    lsi(power_law(10_000))  # Compiles.
    small, large = (
        timed(lsi, power_law(size), size, repeats=args.repeats)[0]
        for size in (args.nodes, 10 * args.nodes)
    )
    print(f'{small:.2f} s, and {large:.2f} s: {large / small:.1f} times as long')
