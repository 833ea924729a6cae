"""The row models: blocks of columns, a base model and label smoothing, as one."""

from .classifier import NDLSClassifier
from .regressor import NDLSRegressor
from .serving import Served
from .torch_model import TorchModel

__all__ = ['NDLSClassifier', 'NDLSRegressor', 'Served', 'TorchModel']
