"""The ``.npz`` archive of a saved model, sealed with a checksum of all its bytes."""

import hashlib
import os
import zipfile
from typing import BinaryIO

import numpy as np

_SEAL_SIZE = 64  # hexadecimal digits of a SHA-256
_END_RECORD, _END_RECORD_SIZE = b"PK\x05\x06", 22  # it ends with the length of the zip's comment


def write_archive(file: BinaryIO, arrays: dict[str, np.ndarray]) -> None:
    """Write ``arrays``, and the checksum as the zip's comment, which NumPy passes over."""
    np.savez(file, allow_pickle=False, **arrays)
    file.seek(-2, os.SEEK_END)
    file.write(_SEAL_SIZE.to_bytes(2, "little"))
    file.write(_checksum(file, file.tell()))


def is_intact(file: BinaryIO) -> bool:
    """Whether ``file`` is an archive with no damage. No array is parsed before this is known."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _SEAL_SIZE, 0))
    tail = file.read()
    if not (tail[-_END_RECORD_SIZE:].startswith(_END_RECORD) and tail.endswith(b"\0\0")):
        return tail == _checksum(file, size - _SEAL_SIZE)
    # Format 1 has no seal. NumPy may stop short of a member's end, where its CRC is checked.
    try:
        return zipfile.ZipFile(file).testzip() is None
    except Exception:  # each damaged field of a zip raises an error of its own
        return False


def _checksum(file: BinaryIO, n_bytes: int) -> bytes:
    digest = hashlib.sha256()
    file.seek(0)
    for done in range(0, n_bytes, 2**20):
        digest.update(file.read(min(2**20, n_bytes - done)))
    return digest.hexdigest().encode()
