"""A journal file that outlives a killed worker or a full disk."""

import json
import os
from pathlib import Path
from typing import BinaryIO

from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

_RECORD_START = b'{"op_code"'
_STALE_LOCK_SECONDS = 10  # a killed worker may leave the lock behind


def open_journal(path: Path) -> JournalStorage:
    """Open or create the journal, without whatever records were left half written."""
    with path.open("a+b") as file:
        file.seek(0)
        if not _RECORD_START.startswith(file.read(4096).lstrip(b" ")[: len(_RECORD_START)]):
            raise ValueError(
                f"storage={str(path)!r} exists and is no Optuna journal. Name a new file, or "
                "give a database as a URL such as 'sqlite:///study.db'."
            )
    lock = _MendingLock(path)
    lock.acquire()
    try:
        with path.open("r+b") as file:
            _blank_fragments(file)
    finally:
        lock.release()
    return JournalStorage(JournalFileBackend(str(path), lock))


class _MendingLock(JournalFileOpenLock):
    """Whoever holds the lock is the only writer, so an unfinished last line is a dead one's."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), grace_period=_STALE_LOCK_SECONDS)
        self.path = path

    def acquire(self) -> bool:
        super().acquire()
        try:
            with self.path.open("r+b") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
                if file.read() not in b"\n":
                    file.seek(0)
                    file.truncate(file.read().rfind(b"\n") + 1)
        except BaseException:
            self.release()
            raise
        return True


def _blank_fragments(file: BinaryIO) -> None:
    """Optuna alone appends the next record to a fragment. Spaces over it move no other byte."""
    end = 0
    for number, line in enumerate(file.readlines(), 1):
        start, end = end, end + len(line)
        if _is_record(line):
            continue
        if (length := line.rfind(_RECORD_START)) > 0 and _is_record(line[length:]):
            file.seek(start)
            file.write(b" " * length)
        elif end == file.seek(0, os.SEEK_END):
            file.truncate(start)
        else:
            raise ValueError(
                f"Line {number} of the journal {file.name} is damaged. Resume from a copy of the "
                "lines before it, or name a new file."
            )


def _is_record(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except ValueError:
        return False
