import doctest
import pkgutil
from importlib import import_module

import pytest
import torch

import torch_geometric_ndls as ndls
from torch_geometric_ndls import datasets, visualization

MODULES = [
    module.name
    for module in pkgutil.walk_packages(ndls.__path__, f'{ndls.__name__}.')
    if '.kernels' not in module.name
]
EXAMPLES = [
    test
    for name in MODULES
    for test in doctest.DocTestFinder().find(import_module(name), globs={})
    if test.examples and '# Needs a download' not in test.docstring
]


@pytest.mark.parametrize('module', [ndls, datasets, visualization])
def test_every_public_name_has_an_example(module):
    public = [getattr(module, name) for name in module.__all__]
    assert [
        each for each in public if callable(each) and '>>>' not in each.__doc__
    ] == []


@pytest.mark.examples
@pytest.mark.parametrize('example', EXAMPLES, ids=lambda example: example.name)
def test_example_runs(example, monkeypatch, tmp_path):
    """It may use the public names, and must import anything else."""
    monkeypatch.chdir(tmp_path)
    example.globs = {name: getattr(ndls, name) for name in ndls.__all__}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
        assert runner.run(example).failed == 0
