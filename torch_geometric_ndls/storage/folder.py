"""The folder that a model or a checkpoint is kept in: a manifest and a tensor file.

The manifest names the tensor file, and replacing the manifest is the single step
that makes a save count. So a folder always holds the old state or the new one.
"""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from filelock import FileLock

from .atomic import new_file
from .encoding import from_bytes, to_bytes
from .migrations import VERSION, migrate

FORMAT = 'torch_geometric_ndls'
MANIFEST = 'manifest.json'
LOCK = '.lock'
_SAVED_FILE = re.compile(r'(manifest\.json|tensors-[0-9a-f]{16}\.pt)(\.partial)?')
# Hidden files, and those that file systems and file managers leave in any folder.
_LITTER = re.compile(r'\..*|lost\+found|Thumbs\.db|desktop\.ini')

PathLike = str | os.PathLike[str]
State = dict[str, Any]


def has_saved(path: PathLike) -> bool:
    """Whether ``path`` holds a save, rather than nothing or an unfinished first one.

    Raises:
        ValueError: If it holds something else, which a save must not replace.
    """
    folder = Path(path)
    if (folder / MANIFEST).exists():
        _read_manifest(folder)
        return True
    if folder.exists() and not _is_free(folder):
        raise ValueError(f"'{folder}' holds something else: choose an empty folder")
    return False


def locked(path: PathLike) -> FileLock:
    """Creates the folder, and returns the lock that lets one save in at a time."""
    has_saved(path)
    Path(path).mkdir(parents=True, exist_ok=True)
    return FileLock(Path(path, LOCK))


def check_writable(path: PathLike) -> None:
    """Raises now the error that a save would raise after the work is done."""
    with locked(path):
        trial = Path(path, f'{MANIFEST}.partial')
        trial.write_bytes(b'{}')
        trial.unlink()


def write_folder(path: PathLike, model: str, state: State) -> None:
    """Saves atomically, replacing an earlier save of the same kind of model.

    Args:
        path: The folder.
        model: The kind of model.
        state: A plain form. That of a checkpoint has a ``'run'``, and a ``'progress'``
            for as long as the run is unfinished.

    Raises:
        ValueError: If the folder holds anything that the save would lose.
    """
    folder = Path(path)
    content = to_bytes(state)
    digest = hashlib.sha256(content).hexdigest()
    manifest = {'format': FORMAT, 'version': VERSION, 'model': model, 'sha256': digest}
    if 'progress' in state:
        manifest['progress'] = {'step': state['progress']['step']}
    kept = _tensor_file(folder, digest), folder / MANIFEST
    with locked(folder):
        if has_saved(folder):
            _check_replaceable(folder, model, is_run='run' in state)
        with new_file(kept[0]) as stream:
            stream.write(content)
        with new_file(kept[1]) as stream:
            stream.write(json.dumps(manifest, indent=1).encode())
        for file in folder.iterdir():
            if _SAVED_FILE.fullmatch(file.name) and file not in kept:
                file.unlink()


def read_folder(path: PathLike, model: str) -> State:
    """The plain form of a save, in today's format. No code from it is run.

    Raises:
        ValueError: If it is incomplete, damaged, of a newer format, or another kind of
            model.
    """
    folder = Path(path)
    manifest, content = _read_files(folder)
    if manifest.get('model') != model:
        raise ValueError(f"'{folder}' holds a {manifest.get('model')}, not a {model}")
    return migrate(manifest, from_bytes(content))


def _read_files(folder: Path) -> tuple[dict[str, Any], bytes]:
    """Takes no lock, since a folder to load from may be read-only."""
    manifest = _read_manifest(folder)
    file = _tensor_file(folder, manifest['sha256'])
    try:
        content = file.read_bytes()
    except FileNotFoundError:
        if _read_manifest(folder) != manifest:  # A save has just replaced both.
            return _read_files(folder)
        raise ValueError(f"'{folder}' is incomplete: {file.name} is missing") from None
    if hashlib.sha256(content).hexdigest() != manifest['sha256']:
        raise ValueError(f"'{file}' is truncated or damaged")
    return manifest, content


def _is_free(folder: Path) -> bool:
    return folder.is_dir() and all(
        _SAVED_FILE.fullmatch(file.name) or _LITTER.fullmatch(file.name)
        for file in folder.iterdir()
    )


def _check_replaceable(folder: Path, model: str, is_run: bool) -> None:
    old = _read_manifest(folder)
    if old.get('model') != model:
        raise ValueError(
            f"'{folder}' holds a {old.get('model')}, which a {model} does not "
            f'replace: choose another folder'
        )
    if 'progress' in old and not is_run:
        raise ValueError(
            f"'{folder}' holds an unfinished run, which a save does not replace: "
            f'choose another folder'
        )


def _tensor_file(folder: Path, digest: str) -> Path:
    return folder / f'tensors-{digest[:16]}.pt'


def _read_manifest(folder: Path) -> dict[str, Any]:
    file = folder / MANIFEST
    if not file.exists():
        raise ValueError(f"'{folder}' is no saved model, or incomplete: no {MANIFEST}")
    try:
        manifest = json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"'{file}' is truncated or damaged: {error}") from error
    if not isinstance(manifest, dict) or manifest.get('format') != FORMAT:
        raise ValueError(f"'{folder}' holds something else than a {FORMAT} model")
    if manifest['version'] > VERSION:
        raise ValueError(
            f"'{folder}' has the newer format version {manifest['version']}; this "
            f'release reads up to version {VERSION}. Upgrade {FORMAT}'
        )
    return manifest
