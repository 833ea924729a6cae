"""Node-dependent local smoothing: each node's hops, and the mean over them."""

from .functional import local_smoothing_iterations, smooth, smooth_file
from .smoother import Smoother

__all__ = ['Smoother', 'local_smoothing_iterations', 'smooth', 'smooth_file']
