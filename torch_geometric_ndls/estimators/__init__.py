"""The row models: blocks of columns, a base model and label smoothing, as one."""

from ..storage.migrations.pickles import add_stand_ins
from .classifier import NDLSClassifier
from .regressor import NDLSRegressor
from .torch_model import TorchModel

add_stand_ins()

__all__ = ['NDLSClassifier', 'NDLSRegressor', 'TorchModel']
