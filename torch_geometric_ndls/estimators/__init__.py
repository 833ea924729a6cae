"""The three stages of NDLS as one classifier."""

from .classifier import NDLSClassifier
from .torch_model import TorchModel

__all__ = ['NDLSClassifier', 'TorchModel']
