"""Writing files so that a crash leaves the old one or the new one, and finding them again."""

import contextlib
import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from streamdml.errors import InputError

FilePath = str | os.PathLike[str]

# How systems say that they do not sync folders. EROFS is absent, as ext4 gives it after a fault.
_NO_FOLDER_SYNC = {errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EBADF}


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole and on the disk."""
    if Path(path).exists() and not Path(path).is_file():
        # A pipe or a device such as /dev/null must be written to, never replaced.
        try:
            with Path(path).open("wb") as stream:
                yield stream
        except OSError as error:
            error.filename = error.filename or os.fspath(path)
            raise
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            error.filename = os.fspath(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
    sync_folder(target.parent)


def require_writable(out: Path, *sources: Path) -> None:
    """Refuse an output that cannot be written or is an input, before a long run starts."""
    if out.is_dir():
        raise InputError(f"cannot write {out}: it is a folder")
    if not out.parent.is_dir():
        raise InputError(f"cannot write {out}: there is no folder {out.parent}")
    if not os.access(out if out.exists() else out.parent, os.W_OK):
        raise InputError(f"cannot write {out}: permission denied")
    if out.is_file() and any(source.is_file() and out.samefile(source) for source in sources):
        raise InputError(f"cannot write {out}: it is the input")


def write_file(path: FilePath, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def numbered_files(folder: Path, stem: str) -> list[tuple[int, Path]]:
    """Return each `stem-NUMBER.safetensors` in `folder` with its number, lowest first."""
    pattern = re.compile(rf"{stem}-(\d+)\.safetensors")
    named = ((pattern.fullmatch(path.name), path) for path in folder.iterdir())
    return sorted((int(name[1]), path) for name, path in named if name)


def sync_folder(folder: Path) -> None:
    """Write a folder's entries to the disk, where the system and the permissions allow that."""
    if os.name != "posix":
        return
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # A folder may be writable and not readable.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _NO_FOLDER_SYNC:
            raise
    finally:
        os.close(descriptor)
