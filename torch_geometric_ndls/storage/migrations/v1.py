"""Brings what release 0.1.0 stored, format version 1, to version 2.

Its encoders have no input stage, so they go on reading graphs exactly as they did.
"""

import json
from typing import Any

import torch

from ..encoding import as_tensor, to_bytes

Plain = dict[str, Any]

_TEMPERATURE = 0.1


def folder(manifest: Plain, content: Plain) -> tuple[Plain, Plain]:
    """The manifest and the tensors of a network. Its ``'version'`` stays 1."""
    old = manifest['encoder']
    prepare = _prepare(old['prepare'])
    encoder = {} if old['hgt'] is None else {'hgt': old['hgt']}
    content = dict(content)
    for part in content.keys() & {'weights', 'current'}:
        weights = {_rename(k, old['hgt'] is None): v for k, v in content[part].items()}
        state = {
            'prepare': prepare,
            'input': {'stages': [], 'structures': []},
            'seen': {'samples': [], 'runs': old['exposures']},
            'scorers': _scorers(prepare, weights),
            'initial_weights': '',
        }
        weights['encoder._extra_state'] = as_tensor(to_bytes((json.dumps(state), [])))
        content[part] = weights
    if 'optimizer' in content:
        content['optimizer_order'] = list(content['current'])

    settings = manifest['settings']
    if manifest['model'] == 'FineTuned':
        settings = _fine_tuned(settings)
    manifest = manifest | {'encoder': encoder, 'settings': settings}
    if 'run' in manifest:
        run = {k: v for k, v in manifest['run'].items() if k != 'the labels'}
        kept = {k: v for k, v in settings.items() if k not in _CHOSEN}
        manifest['run'] = {'encoder': encoder, 'settings': kept, **run}
    return manifest, content


# What a run of today computes in another way.
_CHOSEN = 'fitted', 'folds_by_number', 'smoothing', 'blend'


def classifier(state: Plain) -> Plain:
    """The attributes of a pickled classifier. Its objects are typed dicts already."""
    state = dict(state)
    old = state.pop('_features')['fields']
    best = state.pop('_round')['fields']
    node_type, edge_types, r = state.pop('_graph')
    classes = state.pop('classes_').tolist()
    width = state.pop('n_features_in_')
    del state['estimator_']
    plain = _trial(best['plain'])
    kind = 'multilabel' if plain['result']['fields']['multilabel'] else 'multiclass'

    features = _typed(
        'FeatureStage',
        blocks=('smoothed',),
        own=_typed('OwnInput', names=[f'x{i}' for i in range(width)], structure=None),
        scaling=_scaling(old['scaling'], fill=torch.zeros(width)),
        gapped=torch.empty(0, dtype=torch.long),
        depth=None if old['eps'] is None else (old['eps'], old['max_hops']),
        alpha=old['alpha'],
    )
    fitted = best['predictor']['fields']
    if best['predictor']['type'] == 'Network':
        details: Plain = {'scaling': _scaling(fitted['scaling'])}
        predictor = _typed('FittedModule', model=fitted['model'], kind=kind, **details)
    else:
        details = {'columns': fitted['columns'], 'num_outputs': len(classes)}
        predictor = _typed(
            'FittedEstimator', model=fitted['model'], kind=kind, **details
        )

    def pipeline(trial: Plain, spreads_known: bool) -> Plain:
        stage = trial['result']['fields']
        smoothing = (
            _typed('LabelSmoothing', eps=1.0, max_hops=0) if spreads_known else None
        )
        if stage['eps'] is not None:
            smoothing = _typed(
                'LabelSmoothing', eps=stage['eps'], max_hops=stage['max_hops']
            )
        return _typed(
            'Pipeline',
            kind=kind,
            features=features,
            predictor=predictor,
            smoothing=smoothing,
            spreads_known=spreads_known,
        )

    known = best['known'] and _trial(best['known'])
    edge_types = edge_types and list(map(tuple, edge_types))
    return state | {
        'scoring_': 'f1_micro' if kind == 'multilabel' else 'accuracy',
        'known_score_': known['score']['values'][1] if known else state['best_score_'],
        '_model': _typed(
            'FittedModel',
            scope=_typed(
                'Scope', node_type=node_type, edge_types=edge_types, steps=[], r=r
            ),
            encoding=_typed(
                'LabelEncoding', kind=kind, classes=classes, minus_one='unlabelled'
            ),
            plain=pipeline(plain, False),
            informed=known and pipeline(known, True),
        ),
    }


def _typed(name: str, /, **fields: Any) -> Plain:
    return {'type': name, 'fields': fields}


def _trial(trial: Plain) -> Plain:
    return dict(zip(('settings', 'score', 'result'), trial['values'], strict=True))


def _scaling(old: Plain | None, **more: Any) -> Plain:
    return _typed('RowScaling', **({} if old is None else old['fields']), **more)


def _prepare(saved: Plain) -> Plain:
    old = saved['schema']
    schema = {
        'widths': [*old['widths'].items()],
        'given': [
            item for item in old['widths'].items() if item[0] not in old['derived']
        ],
        'derived': [*old['derived'].items()],
        'reverses': old['mirrors'],
        'added': old['added'],
        'time_scale': old['time_scale'],
    }
    replaced = saved['replace_features']
    options = {'replace_features': replaced or None, 'replaced': replaced}
    return {**saved, **options, 'input_stage': False, 'schema': schema}


def _scorers(prepare: Plain, weights: Plain) -> list[tuple[list[str], float | None]]:
    """Each relation that has a scorer, with its temperature if it is one of ours."""
    scorers = []
    for edge_type, _ in prepare['schema']['reverses']:
        escapes = {ord(sign): f'%{ord(sign):X}' for sign in '%.,'}
        key = ','.join(part.translate(escapes) for part in edge_type)
        start = f'encoder.scorers.<{key}>.'
        if any(name.startswith(start) for name in weights):
            is_ours = f'{start}candidate.weight' in weights
            scorers.append((edge_type, _TEMPERATURE if is_ours else None))
    return scorers


def _rename(name: str, is_own_module: bool) -> str:
    if is_own_module and name.startswith('encoder.'):
        return name.replace('encoder.', 'encoder.module.', 1)
    return f'encoder.{name}' if name.startswith('scorers.') else name


def _fine_tuned(settings: Plain) -> Plain:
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
    }
