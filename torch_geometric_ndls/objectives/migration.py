"""Brings a folder of format version 1, which release 0.1.0 wrote, to version 2.

Its encoder has no input stage, so it goes on reading graphs exactly as it did.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..features.encoder.prepare import PrepareGraph
from ..graph.seen import SeenEdges
from ..nn.encoder import pack_state
from ..nn.typed_dict import type_key
from ..storage.folder import Saved

Weights = dict[str, Tensor]
Upgrade = Callable[[dict[str, Any], Weights], tuple[dict[str, Any], Weights]]

_TEMPERATURE = 0.1


def migrate(saved: Saved, upgrade: Upgrade) -> Saved:
    """``upgrade`` is the model's own part of the work."""
    config, tensors = dict(saved.config), dict(saved.tensors)
    old = config['encoder']
    prepare, seen = _prepare(old['prepare']), SeenEdges()
    seen.runs = old['exposures']
    config['encoder'] = {'prepare': prepare.to_json()}
    if old['hgt'] is not None:
        config['encoder']['hgt'] = old['hgt']

    for part in tensors.keys() & {'weights', 'current'}:
        weights = {_rename(k, old['hgt'] is None): v for k, v in tensors[part].items()}
        scorers = []
        for edge_type in prepare.schema.reverses:
            start = f'encoder.scorers.{type_key(edge_type)}.'
            if any(name.startswith(start) for name in weights):
                is_ours = f'{start}candidate.weight' in weights
                scorers.append((edge_type, _TEMPERATURE if is_ours else None))
        weights['encoder._extra_state'] = pack_state(prepare, seen, scorers, '')
        config['settings'], tensors[part] = upgrade(saved.config['settings'], weights)
    return Saved(config, tensors)


def _prepare(saved: dict[str, Any]) -> PrepareGraph:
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
    values = {'replace_features': replaced or None, 'replaced': replaced}
    return PrepareGraph.from_json({**saved, **values, 'schema': schema})


def _rename(name: str, is_own_module: bool) -> str:
    if is_own_module and name.startswith('encoder.'):
        return name.replace('encoder.', 'encoder.module.', 1)
    return f'encoder.{name}' if name.startswith('scorers.') else name
