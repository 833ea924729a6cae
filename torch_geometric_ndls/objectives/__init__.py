"""What an encoder learns in pre-training."""

from .baselines import GraphAutoencoder, GraphInfomax, UnsupervisedSAGE
from .gpt_gnn import GPTGNN
from .objective import Objective
from .queue import NegativeQueue

__all__ = [
    'GPTGNN',
    'GraphAutoencoder',
    'GraphInfomax',
    'NegativeQueue',
    'Objective',
    'UnsupervisedSAGE',
]
