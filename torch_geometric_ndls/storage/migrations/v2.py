"""Brings what release 0.2.0 stored, format version 2, to version 3."""

import json
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from ..encoding import KIND, record
from . import trees

Plain = dict[Any, Any]

# Version 2 named records by their classes.
_KINDS = {
    'Fallback': 'fallback',
    'FeatureStage': 'feature_stage',
    'FittedEstimator': 'fitted_estimator',
    'FittedModel': 'row_model',
    'FittedModule': 'fitted_module',
    'InputColumns': 'input_columns',
    'LabelBlock': 'label_block',
    'LabelEncoding': 'label_encoding',
    'LabelSmoothing': 'label_smoothing',
    'Neighborhood': 'neighborhood',
    'OwnInput': 'own_input',
    'Pipeline': 'pipeline',
    'RowScaling': 'scaling',
    'Scope': 'scope',
    'Step': 'step',
    'TimeGrid': 'time_grid',
    'TorchModel': 'torch_model',
}
_TASK_INPUT = 'task.input.'


def folder(manifest: Plain, content: Plain) -> Plain:
    """The plain form of a row model, a network or a checkpoint."""
    if 'encoder' not in manifest:
        return row_model(content)
    parts = 'encoder', 'settings', 'history', 'run', 'progress'
    state = content | {key: manifest[key] for key in parts if key in manifest}
    state['extra'] = {k: row_model(v) for k, v in content.get('extra', {}).items()}
    if 'run' in state:
        # Prepared values are rounded in another way now.
        run = {k: v for k, v in state['run'].items() if not k.endswith('.edge_input')}
        state['run'] = run
        state['begun_in'] = manifest['version']
    if grid := state['settings'].get('time_grid'):
        grid['is_exact'] = False
    if 'mix' in (fitted := state['settings'].get('fitted', {})):
        fitted['mix'] = record('link_mix', **fitted['mix'])
    weights = state['weights']
    if stage := _below(weights, _TASK_INPUT):  # It was a module of the task.
        fitted['header'] = _header(len(stage['tabular']) + len(stage['words']))
        fitted['input'] = _input_stage(stage)
    for part in state.keys() & {'weights', 'current'}:
        state[part] = {k: v for k, v in state[part].items() if _TASK_INPUT not in k}
    return state


def encoder_state(text: str, tensors: list[Tensor]) -> Plain:
    """What an encoder keeps in its state dict beside its weights."""
    state: Plain = json.loads(
        text, object_hook=lambda v: tensors[v['$tensor']] if '$tensor' in v else v
    )
    saved = state.pop('input')
    stages = {_tuples(key): _input_stage(each) for key, each in saved['stages']}
    structures = {key: _structure(each) for key, each in saved['structures']}
    state['prepare'] = record(
        'prepare_graph',
        **state['prepare']
        | {
            'schema': _prepared_schema(state['prepare']['schema']),
            'input': record('encoder_input', stages=stages, structures=structures),
        },
    )
    return state


def row_model(attributes: Plain) -> Plain:
    """The attributes of an estimator."""
    state = {name: _plain(value) for name, value in attributes.items()}
    if '_model' in state:
        model = state['_model']
        if grid := model.get('grid'):
            grid['is_exact'] = False
        if state['estimator'] is None:
            for fitted in list(_records(model, 'fitted_estimator')):
                fitted['model'] = trees.as_arrays(fitted['model'])
        for pipeline in list(_records(model, 'pipeline')):  # A portfolio of one.
            fields = {name: pipeline.pop(name) for name in ('features', 'predictor')}
            pipeline['members'] = [record('member', **fields)]
        time_attr = model.pop('time_attr', None) or 'time'
        model['scope']['schema'] = record(
            'schema',
            headers=dict(_headers(model)),
            time_attr=time_attr if grid else None,
        )
    return state


def _plain(value: Any) -> Any:
    """In version 2 every dict has a ``'type'``."""
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    if not isinstance(value, dict):
        return value
    match value['type']:
        case 'dict':
            return dict(_plain(value['items']))
        case 'skops':
            return record('skops', content=value['bytes'])
        case 'InputStage':
            return _input_stage(value['weights'])
        case 'Structure':
            return _structure(value['weights'])
        case 'MLP':
            widths, dropout = value['settings']
            return record(
                'mlp', widths=widths, dropout=dropout, weights=value['weights']
            )
    fields = {name: _plain(item) for name, item in value['fields'].items()}
    if stage := fields.pop('stage', None):  # The first steps of a scaling.
        fields |= stage
    return record(_KINDS[value['type']]) | fields


def _headers(model: Plain) -> Iterator[tuple[tuple[Any, str], Plain]]:
    """The tables that a row model reads. It knew only their widths, or some names."""
    node_type = model['scope']['node_type']
    for columns in list(_records(model, 'feature_stage')):
        if columns.get('embeddings'):
            attr, inputs = columns['embeddings']
            yield (node_type, attr), _header(inputs.pop('width'))
    for paths in list(_records(model, 'neighborhood')):
        for attr, tables in (('x', 'inputs'), ('edge_attr', 'edge_inputs')):
            for key, inputs in paths[tables].items():
                yield (key, attr), _header(inputs.pop('width'))
    own = model['plain']['members'][0]['features']['own']
    if own['structure'] is None:
        names = own['names']
        is_named = names != [f'x{i}' for i in range(len(names))]
        yield (node_type, 'x'), _header(len(names), names if is_named else None)


def _records(plain: Any, kind: str) -> Iterator[Plain]:
    if isinstance(plain, list):
        for item in plain:
            yield from _records(item, kind)
    elif isinstance(plain, dict):
        if plain.get(KIND) == kind:
            yield plain
        for item in plain.values():
            yield from _records(item, kind)


def _header(width: int, names: list[str] | None = None) -> Plain:
    return record('header', width=width, names=names)


def _input_stage(saved: Plain) -> Plain:
    """It bounded large values, and kept no total beside its words."""
    words = None
    if len(saved['words']):
        words = record(
            'bag_of_words',
            columns=saved['words'],
            unit=saved['word_unit'],
            idf=saved['idf'],
            mean=saved['word_mean'],
            gain=float(saved['word_gain']),
            basis=saved['basis'] if saved['basis'].numel() else None,
        )
    return record(
        'scaling',
        tabular=saved['tabular'],
        robust=record('robust_scaling', **_below(saved, 'scaling.'), tail=0.0),
        words=words,
        flagged=saved['flagged'],
    )


def _structure(saved: Plain) -> Plain:
    state = saved['_extra_state']
    return record(
        'structure',
        node_type=state['node_type'],
        edge_types=list(_tuples(state['edge_types'])),
        sizes=state['sizes'],
        vectors=saved['vectors'],
        sampled_links=saved['sampled_links'],
    )


def _prepared_schema(saved: Plain) -> Plain:
    """Its mappings were lists of pairs."""
    names = 'widths', 'given', 'derived', 'reverses', 'edge_given', 'edge_widths'
    maps = {
        name: dict(_tuples(saved.get(name, ()))) for name in (*names, 'label_widths')
    }
    maps['derived'] = {t: dict(pairs) for t, pairs in maps['derived'].items()}
    headers = {(t, 'x'): _header(width) for t, width in maps.pop('given').items()}
    for edge_type, (_, width) in maps['edge_given'].items():
        if width:
            headers[edge_type, 'edge_attr'] = _header(width)
    return record(
        'prepared_schema',
        **maps,
        headers=headers,
        added=_tuples(saved['added']),
        time_scale=saved['time_scale'],
    )


def _below(weights: Plain, prefix: str) -> Plain:
    return {
        k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)
    }


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value
