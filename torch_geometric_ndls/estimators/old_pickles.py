"""Opens the classifiers that release 0.1.0 wrote with :mod:`pickle` or joblib."""

import sys
from collections import namedtuple
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from ..features.columns.scaling import RowScaling
from ..features.neighborhood.inputs import OwnInput, numbered
from ..features.neighborhood.stage import FeatureStage
from ..features.neighborhood.view import Scope
from ..labels.encoding import LabelEncoding
from ..labels.metrics import Kind
from ..smoothing.labels import LabelSmoothing
from . import torch_model
from .base import RowPredictor
from .fitted_module import FittedModule
from .pipeline import FittedModel, Pipeline
from .sklearn_model import FittedEstimator

# Pickles name these classes, which are gone. Only their fields are needed.
_GONE: dict[str, dict[str, Any]] = {
    'features': {'FeatureStage': SimpleNamespace},
    'labels': {'LabelStage': SimpleNamespace},
    'metrics': {'Score': namedtuple('Score', 'soft value')},
    'retraining': {'Round': SimpleNamespace},
    'scaling': {'Scaling': SimpleNamespace},
}
for _name, _classes in _GONE.items():
    _module = sys.modules[f'{__package__}.{_name}'] = ModuleType(
        f'{__package__}.{_name}'
    )
    vars(_module).update(_classes)
vars(torch_model)['Network'] = SimpleNamespace


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """Today's attributes for those of a fitted classifier of 0.1.0."""
    state = dict(state)
    old, best = state.pop('_features'), state.pop('_round')
    node_type, edge_types, r = state.pop('_graph')
    kind: Kind = 'multilabel' if best.plain.result.multilabel else 'multiclass'
    classes, width = state.pop('classes_').tolist(), state.pop('n_features_in_')
    del state['estimator_']

    features = FeatureStage(
        ('smoothed',),
        OwnInput(numbered('x', width)),
        _scaling(old.scaling, fill=torch.zeros(width)),
        torch.empty(0, dtype=torch.long),
        None if old.eps is None else (old.eps, old.max_hops),
        old.alpha,
    )
    fitted = best.predictor
    predictor: RowPredictor
    if isinstance(fitted, SimpleNamespace):
        predictor = FittedModule(fitted.model, _scaling(fitted.scaling), kind)
    else:
        predictor = FittedEstimator(fitted.model, kind, fitted.columns, len(classes))

    def pipeline(stage: Any, spreads_known: bool) -> Pipeline:
        smoothing = LabelSmoothing(1.0, 0) if spreads_known else None
        if stage.eps is not None:
            smoothing = LabelSmoothing(stage.eps, stage.max_hops)
        return Pipeline(kind, features, predictor, smoothing, spreads_known)

    known = best.known
    return state | {
        'scoring_': 'f1_micro' if kind == 'multilabel' else 'accuracy',
        'known_score_': known.score.value if known else state['best_score_'],
        '_model': FittedModel(
            Scope(node_type, edge_types and list(map(tuple, edge_types)), [], r),
            LabelEncoding(kind, classes, minus_one='unlabelled'),
            pipeline(best.plain.result, False),
            known and pipeline(known.result, True),
        ),
    }


def _scaling(old: Any, **more: Any) -> RowScaling:
    return RowScaling(**({} if old is None else vars(old)), **more)
