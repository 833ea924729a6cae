from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlretrieve

from ..utils.progress import progress_bar


def download(url: str, path: Path) -> None:
    """Saves ``url`` as ``path``, which appears only once it is complete.

    PyG's ``download_url`` would take an interrupted download for a finished one.
    """
    with (
        TemporaryDirectory(dir=path.parent) as scratch,
        progress_bar(None, desc=path.name, unit='B', unit_scale=True) as bar,
    ):

        def report(num_blocks: int, block_size: int, total: int) -> None:
            bar.total = total if total > 0 else None
            bar.update(num_blocks * block_size - bar.n)

        partial = Path(scratch, path.name)
        urlretrieve(url, partial, report)
        partial.replace(path)
