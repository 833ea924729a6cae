import runpy
import sys
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parents[2] / 'examples'


@pytest.fixture
def run_example(monkeypatch, capfd):
    """Runs a script of `examples/`, and returns what it printed."""

    def run(script, *arguments, **options):
        flags = [f'--{k.replace("_", "-")}={v}' for k, v in options.items()]
        monkeypatch.syspath_prepend((EXAMPLES / script).parent)
        monkeypatch.setattr(sys, 'argv', [script, *map(str, arguments), *flags])
        with torch.random.fork_rng():
            runpy.run_path(str(EXAMPLES / script), run_name='__main__')
        return capfd.readouterr().out

    return run
