"""The folder that models and checkpoints are kept in: one JSON and one tensor file.

The manifest names the tensor file, and replacing the manifest is the single step
that makes a save count. So a folder always holds the old state or the new one.
"""

import hashlib
import io
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch

FORMAT = 'torch_geometric_ndls'
VERSION = 2
MANIFEST = 'manifest.json'
_OWN_FILE = re.compile(r'(manifest\.json|tensors-[0-9a-f]{16}\.pt)(\.partial)?')

PathLike = str | os.PathLike[str]


class Saved(NamedTuple):
    """Plain JSON values, and nested dicts of tensors."""

    config: dict[str, Any]
    tensors: dict[str, Any]


def has_saved(path: PathLike) -> bool:
    """Whether ``path`` holds a save, rather than nothing or an unfinished first one.

    Raises:
        ValueError: If it holds something else, which a save must not replace.
    """
    folder = Path(path)
    if (folder / MANIFEST).exists():
        _read_manifest(folder)
        return True
    if folder.exists() and not (
        folder.is_dir() and all(_OWN_FILE.fullmatch(f.name) for f in folder.iterdir())
    ):
        raise ValueError(f"'{folder}' holds something else: choose an empty folder")
    return False


def write_folder(path: PathLike, saved: Saved, *, by_run: bool = False) -> None:
    """Saves atomically, replacing an earlier save of the same kind of model.

    Args:
        path: The folder.
        saved: Its config names the kind under ``'model'``, and has ``'progress'`` for
            as long as a run is unfinished.
        by_run: Whether the caller is the run that the folder belongs to.

    Raises:
        ValueError: If the folder holds anything that the save would lose.
    """
    folder = Path(path)
    if has_saved(folder):
        old = _read_manifest(folder)
        if old.get('model') != saved.config.get('model'):
            raise ValueError(
                f"'{folder}' holds a {old.get('model')}, which a "
                f'{saved.config.get("model")} does not replace: choose another folder'
            )
        if 'progress' in old and not by_run and 'progress' not in saved.config:
            raise ValueError(
                f"'{folder}' holds an unfinished run, which a save does not replace: "
                f'choose another folder'
            )
    buffer = io.BytesIO()
    torch.save(saved.tensors, buffer)
    digest = hashlib.sha256(buffer.getbuffer()).hexdigest()
    manifest = {'format': FORMAT, 'version': VERSION, 'sha256': digest, **saved.config}
    text = to_json(manifest)

    folder.mkdir(parents=True, exist_ok=True)
    tensor_file = _tensor_file(folder, digest)
    _write_file(tensor_file, buffer.getbuffer())
    _write_file(folder / MANIFEST, text.encode())
    for file in folder.iterdir():
        if _OWN_FILE.fullmatch(file.name) and file not in (
            tensor_file,
            folder / MANIFEST,
        ):
            file.unlink()


def to_json(config: dict[str, Any]) -> str:
    """Also writes the scalars of NumPy and torch."""
    return json.dumps(config, indent=1, default=lambda scalar: scalar.item())


def read_folder(path: PathLike) -> Saved:
    """Loads a save onto the CPU without running any code from it.

    The config's ``'version'`` tells a model which format it must migrate from.

    Raises:
        ValueError: If it is incomplete, damaged or of a newer format.
    """
    folder = Path(path)
    manifest = _read_manifest(folder)
    tensor_file = _tensor_file(folder, manifest['sha256'])
    if not tensor_file.exists():
        raise ValueError(f"'{folder}' is incomplete: {tensor_file.name} is missing")
    content = tensor_file.read_bytes()
    if hashlib.sha256(content).hexdigest() != manifest['sha256']:
        raise ValueError(f"'{tensor_file}' is truncated or damaged")
    tensors = torch.load(io.BytesIO(content), map_location='cpu', weights_only=True)
    return Saved(manifest, tensors)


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


def _write_file(file: Path, content: bytes | memoryview) -> None:
    partial = file.with_name(f'{file.name}.partial')
    try:
        with partial.open('wb') as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
