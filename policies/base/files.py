"""Copies part of a router folder. The folder may be someone else's, so its links are not trusted."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path

_log = logging.getLogger(__name__)


def copy_folder(source: Path, target: Path, copy: Callable[[Path, Path], object] = shutil.copyfile) -> Path:
    """A link to a file inside `source` is copied as that file. Any other stays a link, and its target is not read."""
    root = source.resolve()
    target.mkdir(parents=True, exist_ok=True)
    for entry in sorted(root.rglob("*")):
        place, real = target / entry.relative_to(root), entry.resolve()
        if entry.is_symlink() and not (real.is_relative_to(root) and real.is_file()):
            place.symlink_to(real)
            _log.warning("%s is a link to %s. The link was copied, and not what it leads to.", entry, real)
        elif entry.is_dir():
            place.mkdir(exist_ok=True)
        else:
            copy(entry, place)
    return target
