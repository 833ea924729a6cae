"""Reads the fine-tuned models of format 1."""

from typing import Any

from torch import Tensor


def upgrade_fine_tuned(
    settings: dict[str, Any], weights: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """They see the whole graph, read no edge labels and take -1 as unlabelled."""
    arguments, old = dict(settings['arguments']), settings['fitted']
    if 'classes' in old:
        width = len(old['classes'])
        fitted = {
            'encoding': {
                'kind': 'multilabel' if old['multilabel'] else 'multiclass',
                'classes': old['classes'],
                'minus_one': 'unlabelled',
                'attr': arguments['label_attr'],
            },
            'measures': ['average_precision' if old['multilabel'] else 'accuracy'],
            'mean': [0.0] * width,
            'scale': [1.0] * width,
            'thresholds': 0.5,
        }
        if 'edge_type' in arguments:
            arguments |= {'feature_attr': None, 'known_labels': False}
        else:
            arguments |= {'edge_types': None}
    else:
        fitted = {'width': old['num_classes'], 'history_end': old['history_end']}
    return {
        'task': settings['task'],
        'arguments': arguments,
        'fitted': fitted,
        'time_grid': None,
        'folds_by_number': True,
        'smoothing': [settings['smoothing']] * 2,
        'blend': [0.0, 0.0],
    }, weights
