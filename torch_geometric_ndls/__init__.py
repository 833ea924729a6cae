"""Node-dependent local smoothing and GPT-GNN pre-training for PyG."""

from .estimators import *  # noqa: F403
from .sampler import *  # noqa: F403
from .smoothing import *  # noqa: F403
from .transforms import *  # noqa: F403

__version__ = '0.1.0'
