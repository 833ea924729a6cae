"""Every Python block of the manual runs, page by page from top to bottom."""

import re
import shutil
import sys
from pathlib import Path

import pytest
import torch

from torch_geometric_ndls.training import batching

pytestmark = pytest.mark.examples

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r'^```python\n(.*?)^```', re.DOTALL | re.MULTILINE)
PAGES = [ROOT / 'README.md', *sorted((ROOT / 'docs').rglob('*.md'))]
# The data sets that the pages would download.
DATA_SETS = 'Planetoid', 'IMDB', 'MovieTweetings'


def page_name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize('page', PAGES, ids=page_name)
def test_a_page_reads_as_plain_markdown(page):
    if page.name not in ('api.md', 'index.md'):
        assert not re.search(r'```\{|\{\w+\}`', page.read_text())


@pytest.mark.parametrize(
    'page', [page for page in PAGES if BLOCK.search(page.read_text())], ids=page_name
)
def test_a_pages_blocks_run(page, real_data, tmp_path, monkeypatch):
    """Those that begin with `# Needs` lack an extension, a download or a GPU here."""
    text = page.read_text()
    for name in DATA_SETS:
        if name in text:
            shutil.copytree(real_data(name), tmp_path / 'data' / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, 'argv', [page.name])
    monkeypatch.setattr(batching, 'MAX_DEFAULT_STEPS', 20)
    names = {'__name__': '__main__'}
    with torch.random.fork_rng():
        for block in BLOCK.finditer(text):
            padding = '\n' * text.count('\n', 0, block.start(1))
            code = compile(padding + block[1], str(page), 'exec')
            if not block[1].startswith('# Needs'):
                exec(code, names)
