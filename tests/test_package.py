import dataclasses
import pkgutil
import subprocess
import sys

import pytest
from torch_geometric import config_store

import torch_geometric_ndls as ndls
from tests.graphs import academic
from torch_geometric_ndls.utils.extras import import_extra


def test_importing_loads_no_compiler_and_no_extra():
    code = (
        'import sys, torch, torch_geometric\n'
        'state, before = torch.get_rng_state(), set(sys.modules)\n'
        'import torch_geometric_ndls\n'
        'assert torch.get_rng_state().equal(state)\n'
        'print(*{name.split(".")[0] for name in set(sys.modules) - before})'
    )
    loaded = subprocess.check_output([sys.executable, '-c', code], text=True).split()
    assert not {'numba', 'llvmlite', 'matplotlib', 'tokenizers', 'ogb'} & set(loaded)


def test_a_missing_extra_gives_its_install_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, 'tokenizers', None)
    with pytest.raises(ImportError, match=r'pip install "\.\[text\]"'):
        import_extra('tokenizers', 'text')
    with pytest.raises(ImportError, match=r'\[text\]'):
        ndls.pretrain(academic(), 'paper', text_attr='title')


def build(name, **arguments):
    """What Hydra's `instantiate` does."""
    config = config_store.dataclass_from_class(name)(**arguments)
    fields = {f.name: getattr(config, f.name) for f in dataclasses.fields(config)}
    return pkgutil.resolve_name(fields.pop('_target_'))(**fields)


def test_registered_classes_are_built_by_name():
    ndls.register()
    ndls.register()
    assert repr(build('NDLSFeatures', eps=0.2)) == repr(ndls.NDLSFeatures(eps=0.2))
    assert repr(build('NDLSLabels')) == repr(ndls.NDLSLabels())
    prepare = build('PrepareGraph', time_attr='year').fit(academic())
    encoder = build('HGTEncoder', prepare=prepare, hidden_channels=8)
    model = build('GPTGNN', encoder=encoder, node_types='paper', queue_size=3)
    assert isinstance(model, ndls.GPTGNN)
    assert model.queues['venue'].embeddings.shape == (3, 8)
