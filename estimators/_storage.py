"""Saved models: one versioned ``.npz`` file of arrays and JSON settings, with no pickled code."""

import json
import os
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import rctorch
from rctorch._backend import Stateful, to_host
from rctorch._checks import check_device
from rctorch._files import replacing
from rctorch.estimators._archive import is_intact, write_archive

FORMAT_NAME = "rctorch-model"
FORMAT_VERSION = 2
_OF_THE_INPUT = ("n_features_in_", "feature_names_in_")  # what validate_data notes

# What an intact archive raises if it holds something else than a model.
_MISFITS = (zipfile.BadZipFile, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class SavedEstimator(BaseEstimator):
    """An estimator that ``save`` writes and ``load`` reads back.

    ``_saved`` maps names in the file to the attributes that ``fit`` sets. These hold modules,
    arrays, tensors or plain values, or dicts, lists and tuples of the last three.
    """

    _saved: ClassVar[dict[str, str]]
    device: str | torch.device

    @contextmanager
    def _keeping_old_fit(self) -> Iterator[None]:
        """Put the attributes back if the block fails or is interrupted."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _fitted_state(self) -> dict[str, Any]:
        """All that ``fit`` learned."""
        names = {name: name for name in _OF_THE_INPUT if hasattr(self, name)} | self._saved
        state = {key: getattr(self, name) for key, name in names.items()}
        return state | {k: v.state_dict() for k, v in state.items() if isinstance(v, Stateful)}

    def _restore(self, state: dict[str, Any]) -> None:
        """Undo ``_fitted_state``. Tensors arrive on the CPU, and modules go to ``device``."""
        names = {name: name for name in _OF_THE_INPUT if name in state} | self._saved
        for key, name in names.items():
            value = state[key]
            if isinstance(value, dict) and "_extra_state" in value:
                value = Stateful.from_state_dict(value).to(self.device)
            setattr(self, name, value)

    @classmethod
    def _migrate(cls, version: int, settings: dict[str, Any], state: dict[str, Any] | None) -> None:
        """Rewrite, in place, the ``settings`` and ``state`` of format ``version`` as the next."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that ``load`` reads.

        Parameters
        ----------
        path : path-like
            The file to write. One that exists is replaced only once the new one is whole.
        """
        check_is_fitted(self)
        arrays: dict[str, Any] = {}
        header = {
            "format": FORMAT_NAME,
            "version": FORMAT_VERSION,
            "library": rctorch.__version__,
            "model": _encode(self, arrays, type(self).__name__),
        }
        arrays["header"] = np.frombuffer(json.dumps(header).encode(), dtype=np.uint8)
        with replacing(path) as file:
            write_archive(file, arrays)


def load(path: str | os.PathLike[str], device: str | torch.device | None = None) -> Any:
    """Read an estimator that ``save`` wrote. No code from the file is run.

    Parameters
    ----------
    path : path-like
        The file, from this release or an earlier one.
    device : str, optional
        Where the model goes. By default that is the device it was saved from, or the CPU if this
        machine lacks that card.

    Returns
    -------
    estimator
        The fitted estimator.

    Raises
    ------
    ValueError
        If the file is damaged, holds no model, or comes from a later release.

    Examples
    --------
    >>> import tempfile
    >>> from sklearn.datasets import load_iris
    >>> from rctorch.estimators import TEPCTransformer, load
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     TEPCTransformer().fit(load_iris().data).save(f"{folder}/iris.npz")
    ...     load(f"{folder}/iris.npz").n_features_in_
    4
    """
    if device is not None:
        check_device(device)
    with Path(path).open("rb") as file:
        try:
            if not is_intact(file):
                raise zipfile.BadZipFile("The checksum does not match.")
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = json.loads(archive["header"].tobytes())
            if header["format"] != FORMAT_NAME:
                raise KeyError("format")
            if header["version"] <= FORMAT_VERSION:
                return _decode(header["model"], archive, device, header["version"])
        except (torch.OutOfMemoryError, torch.AcceleratorError) as error:
            error.add_note(f"{path} is whole. To open it without the card, pass device='cpu'.")
            raise
        except _MISFITS as error:
            raise ValueError(
                f"{path} is not a whole rctorch model: it is truncated, damaged, or from another "
                "program. Copy it again, or write it anew with model.save(path)."
            ) from error
    raise ValueError(
        f"{path} has format {header['version']}, and rctorch {rctorch.__version__} reads formats "
        f"up to {FORMAT_VERSION}. Upgrade the library to open it."
    )


def _encode(value: Any, arrays: dict[str, Any], name: str) -> Any:
    """Turn ``value`` into JSON, moving its arrays into ``arrays``."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"scalar": _encode(np.asarray(value), arrays, name)}
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool | int | str | None):
        return value
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, torch.device):
        return str(value)
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # fit has already drawn its seed from it
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays, name) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping) and not all(isinstance(key, str) for key in value):
        return {"pairs": _encode(list(value.items()), arrays, name)}
    if isinstance(value, Mapping):
        return {"dict": {key: _encode(item, arrays, key) for key, item in value.items()}}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"objects": _encode(value.tolist(), arrays, name)}
    if isinstance(value, np.ndarray | torch.Tensor):
        key = f"array{len(arrays)}"
        arrays[key] = np.asarray(to_host(value))
        return {"array" if isinstance(value, np.ndarray) else "tensor": key}
    if isinstance(value, SavedEstimator) and type(value) is _estimator_class(type(value).__name__):
        fitted = any(attribute.endswith("_") for attribute in vars(value))
        parts = {
            "class": type(value).__name__,
            "settings": value.get_params(deep=False),
            "output": getattr(value, "_sklearn_output_config", {}).get("transform"),
            "state": value._fitted_state() if fitted else None,
        }
        return {"estimator": {key: _encode(part, arrays, key) for key, part in parts.items()}}
    if hasattr(value, "__array__"):  # a Series, an Index or a table
        return _encode(np.asarray(value), arrays, name)
    if isinstance(value, Collection) and not hasattr(value, "get_params"):  # a range, a set
        return _encode(list(value), arrays, name)
    raise TypeError(
        f"Cannot save {name}={value!r}: a model file holds arrays and plain settings, never code. "
        "Use a built-in choice instead, or pickle the model if you trust whoever handles the file."
    )


def _decode(value: Any, archive: Any, device: str | torch.device | None, version: int) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive, device, version) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    match kind:
        case "tuple":
            return tuple(_decode(content, archive, device, version))
        case "dict":
            return {key: _decode(item, archive, device, version) for key, item in content.items()}
        case "pairs":
            return dict(_decode(content, archive, device, version))
        case "objects":
            return np.array(_decode(content, archive, device, version), dtype=object)
        case "scalar":
            return _decode(content, archive, device, version)[()]
        case "array":
            return archive[content]
        case "tensor":
            return torch.from_numpy(archive[content])
        case "estimator":
            return _rebuild(_decode({"dict": content}, archive, device, version), device, version)
    raise KeyError(kind)


def _rebuild(
    parts: dict[str, Any], device: str | torch.device | None, version: int
) -> SavedEstimator:
    kind, settings = _estimator_class(parts["class"]), parts["settings"]
    for older in range(version, FORMAT_VERSION):
        kind._migrate(older, settings, parts["state"])
    if "device" in settings:
        try:
            settings["device"] = str(check_device(device or settings["device"]))
        except ValueError:
            settings["device"] = "cpu"
    model = kind(**settings)
    if parts["output"] is not None:
        model.set_output(transform=parts["output"])
    if parts["state"] is not None:
        model._restore(parts["state"])
    return model


def _estimator_class(name: str) -> Any:
    """The library's own estimator of that name, or None: a file can name nothing else."""
    from rctorch import estimators

    found = getattr(estimators, name) if name in estimators.__all__ else None
    return found if isinstance(found, type) and issubclass(found, SavedEstimator) else None
