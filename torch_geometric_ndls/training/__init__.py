"""Pre-training, fine-tuning and what they share."""

from .batching import Sampling
from .filter_recommender import FilterRecommender
from .fine_tuned import FineTuned
from .finetune import finetune
from .pretrain import pretrain
from .trainer import Trainer
from .transfer import TransferSplit, transfer_split

__all__ = [
    'FilterRecommender',
    'FineTuned',
    'Sampling',
    'Trainer',
    'TransferSplit',
    'finetune',
    'pretrain',
    'transfer_split',
]
