"""Compiled code on disk, used only while it is whole and all of its source is unchanged.

numba's own cache looks at the file that holds a kernel, and at none of the formulas that it calls.
"""

import hashlib
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

from rctorch._files import replacing

# What the compiler puts in a function's place. Under None is what any kernel may depend on.
STAND_INS: dict[Any, list[Any]] = defaultdict(list)


def fingerprint(function: Callable[..., Any]) -> bytes:
    """A hash of the loaded code of ``function``, and of every function and constant it reaches."""
    packages = {"rctorch", function.__module__.partition(".")[0]}
    parts = _describe([function, STAND_INS[None]], packages, set())
    return hashlib.sha256("\0".join(parts).encode()).digest()


def _describe(value: Any, packages: set[str], seen: set[int]) -> Iterator[str]:
    value = getattr(value, "py_func", None) or getattr(value, "_defn", value)  # numba's wrappers
    inner: list[Any] = []
    if isinstance(value, FunctionType):
        yield f"{value.__module__}.{value.__qualname__}"
        if id(value) not in seen and str(value.__module__).partition(".")[0] in packages:
            seen.add(id(value))
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            inner = [value.__code__, value.__defaults__, cells, STAND_INS.get(value)]
            inner += _globals_read(value, packages)
    elif isinstance(value, CodeType):
        yield value.co_code.hex()
        inner = [value.co_names, value.co_varnames, value.co_consts]
    elif isinstance(value, set | frozenset):
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, dict | list | tuple):
        yield f"{type(value).__name__} of {len(value)}"
        inner = list(value.items() if isinstance(value, dict) else value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}{value.tobytes().hex()}"
    elif isinstance(value, type | ModuleType):
        yield f"{value.__name__}{getattr(value, '_fields', '')}"
    else:
        yield repr(value).partition(" at 0x")[0]
    for part in inner:
        yield from _describe(part, packages, seen)


def _globals_read(function: FunctionType, packages: set[str]) -> list[Any]:
    def names_in(code: CodeType) -> list[str]:
        nested = (names_in(part) for part in code.co_consts if isinstance(part, CodeType))
        return [*code.co_names, *(name for names in nested for name in names)]

    names = names_in(function.__code__)
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    for module in found.copy():
        if isinstance(module, ModuleType) and module.__name__.partition(".")[0] in packages:
            found += [vars(module)[name] for name in names if name in vars(module)]
    return found


def _field_names(kind: Any) -> list[Any]:
    """numba takes two named tuples for the same type even if their fields have changed places."""
    members = kind if isinstance(kind, tuple) else getattr(kind, "types", ())
    return [getattr(kind, "fields", None), *map(_field_names, members)]


class _SealedCache(FunctionCache):
    """One file per signature. It starts with a hash of the source and of its own contents."""

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = (signature, codegen.magic_tuple(), numba.__version__, sys.implementation.cache_tag)
        name = f"{self._py_func.__module__}.{self._py_func.__qualname__}".replace("<locals>.", "")
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return Path(self.cache_path, f"{name}.{digest}.nbc")

    def _seal(self, signature: Any, contents: bytes) -> bytes:
        source = fingerprint(self._py_func) + repr(_field_names(signature)).encode()
        return hashlib.sha256(source + contents).digest()

    def _load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            stored = self._path(signature, context.codegen()).read_bytes()
            if stored[:32] == self._seal(signature, stored[32:]):
                return self._impl.rebuild(context, pickle.loads(stored[32:]))
        return None

    def _save_overload(self, signature: Any, compiled: Any) -> None:
        if not self._impl.check_cachable(compiled):
            return
        contents = dumps(self._impl.reduce(compiled))
        with suppress(OSError), replacing(self._path(signature, compiled.codegen)) as file:
            file.write(self._seal(signature, contents) + contents)


def disk_cache(function: Callable[..., Any]) -> Any:
    """The cache for ``function``, or one that keeps nothing if no folder is writable."""
    if function.__closure__:
        # Closures that share a name would share a file, and a symbol once they are loaded.
        cells = [cell.cell_contents for cell in function.__closure__]
        closed_over = "".join(_describe(cells, set(), set())).encode()
        function.__qualname__ += f"_{hashlib.sha256(closed_over).hexdigest()[:8]}"
    try:
        return _SealedCache(function)
    except RuntimeError:
        return NullCache()
