"""Turns the plain form of an older format into that of the present one."""

from typing import Any

from . import v1, v2

VERSION = 3


def migrate(manifest: dict[str, Any], content: dict[str, Any]) -> dict[str, Any]:
    """Today's plain form of a folder, from its manifest and its tensor file."""
    if manifest['version'] == 1:
        manifest, content = v1.folder(manifest, content)
    if manifest['version'] < VERSION:
        content = v2.folder(manifest, content)
    return content
