"""Atomic file writes."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Opens a temporary file in the directory of ``path``, and renames it unless the block raises.

    A file that is replaced keeps its permissions.
    """
    destination = Path(os.path.realpath(path))
    temporary_path = destination.with_name(f".riata-{uuid.uuid4().hex}.tmp")
    try:
        with temporary_path.open("xb") as file:
            with suppress(OSError):  # the file is new, or the file system has no permissions
                shutil.copymode(destination, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(destination)
    except OSError as error:
        if error.filename != str(temporary_path):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)
