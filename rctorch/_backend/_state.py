"""One way to hold a module's state: its ``state_dict``, with a description beside the tensors."""

import copy
import json
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

_EXTRA = "_extra_state"
_CLASSES: dict[str, type["Stateful"]] = {}
_rehearsing: ContextVar[bool] = ContextVar("rehearsing", default=False)


class Stateful(nn.Module):
    """A module whose ``state_dict`` is all that it knows.

    A subclass names in ``plain`` its attributes that are no tensors, and in ``resizable`` the
    tensors whose sizes come from data or from a random draw. The plain values travel as JSON in
    one tensor of bytes, so every entry of a ``state_dict`` is a tensor. A refused load leaves the
    module as it was.
    """

    plain: ClassVar[tuple[str, ...]] = ()
    resizable: ClassVar[tuple[str, ...]] = ()
    optional: ClassVar[tuple[str, ...]] = ()  # buffers that are None in some states

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _CLASSES[_name_of(cls)] = cls

    @classmethod
    def from_state_dict(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Rebuild a module and its parts from a copy of ``state_dict()``. No code is read from it.

        Raises
        ------
        ValueError
            If the entries are not those of a whole module of this class.
        """
        try:
            return cls._rebuild({name: value.detach().clone() for name, value in tensors.items()})
        except (AttributeError, ImportError, LookupError, RuntimeError, TypeError) as error:
            raise ValueError(f"This is not the whole state of a {cls.__name__}: {error}") from error

    @classmethod
    def from_buffers(cls, buffers: Mapping[str, Tensor]) -> Self:
        """Build a module without parts around these very tensors, drawing nothing."""
        module = cls._blank({})
        for name, tensor in buffers.items():
            module.register_buffer(name, tensor)
        return module

    @classmethod
    def _blank(cls, values: dict[str, Any]) -> Self:
        """A module with its plain ``values``. Override it to add parts that are not Stateful."""
        module = cls.__new__(cls)
        nn.Module.__init__(module)
        for name in cls.optional:
            module.register_buffer(name, None)
        if values:
            module._set_plain_state(values)
        return module

    def _plain_state(self) -> dict[str, Any]:
        """Numbers, strings, None, and sequences and dicts of those. Sequences return as tuples."""
        return {name: getattr(self, name) for name in self.plain}

    def _set_plain_state(self, values: dict[str, Any]) -> None:
        for name in self.plain:
            setattr(self, name, values[name])

    def _check_state(self) -> None:
        """Raise ValueError if the tensors and plain values do not fit together."""

    def get_extra_state(self) -> Tensor:
        """The class, the plain values and the names of the parts, as the bytes of JSON text."""
        description = {
            "class": _name_of(type(self)),
            "values": self._plain_state(),
            "parts": {name: _outline(part) for name, part in self._modules.items()},
            "parameters": {n: p.requires_grad for n, p in self.named_parameters(recurse=False)},
            "buffers": {
                name: buffer is not None
                for name, buffer in sorted(self._buffers.items())
                if name not in self._non_persistent_buffers_set
                and (buffer is not None or name not in self.optional)
            },
        }
        text = json.dumps(description, default=lambda value: value.tolist())
        return torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """Take the plain values from what ``get_extra_state`` gave."""
        self._set_plain_state(_read(state)["values"])

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Load as any module does, but change nothing if the state is refused."""
        self._rehearse(state_dict, strict, assign)
        return self._load_unchecked(state_dict, strict, assign)

    def _load_unchecked(self, state: Mapping[str, Any], strict: bool, assign: bool) -> Any:
        token = _rehearsing.set(True)
        try:
            return super().load_state_dict(state, strict, assign)
        finally:
            _rehearsing.reset(token)

    def _rehearse(self, state: Mapping[str, Any], strict: bool, assign: bool) -> None:
        ready: dict[int, Any] = {id(buffer): buffer.detach().clone() for buffer in self.buffers()}
        for part in self.modules():  # a user's hook may hold what cannot be copied
            hooks = (part._forward_pre_hooks, part._forward_hooks, part._backward_hooks)
            ready |= {id(each): each for each in hooks}
        double = copy.deepcopy(self, ready)
        try:
            double._load_unchecked(state, strict, assign)
            for part in reversed(list(double.modules())):
                if isinstance(part, Stateful):
                    part._check_state()
        except (LookupError, TypeError, ValueError) as error:
            raise RuntimeError(f"{type(self).__name__} cannot load this state: {error}") from error

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *rest: Any
    ) -> None:
        if not _rehearsing.get():  # a part of someone else's module
            assign = local_metadata.get("assign_to_params_buffers", False)
            self._rehearse(_below(state_dict, prefix), False, assign)
        tensors = {n: t for n, t in (self._buffers | self._parameters).items() if t is not None}
        if all(prefix + name in state_dict for name in tensors if name not in self.optional):
            for name in set(self.optional) & set(self._buffers):
                if (incoming := state_dict.get(prefix + name)) is None:
                    self._buffers[name] = None
                elif name not in tensors:
                    self._buffers[name] = incoming.to(
                        next(iter(tensors.values())).device, copy=True
                    )
        for name in self.resizable:
            own, incoming = getattr(self, name), state_dict.get(prefix + name)
            if own is not None and isinstance(incoming, Tensor) and own.shape != incoming.shape:
                own.data, own.grad = own.new_empty(incoming.shape), None
        if prefix + _EXTRA not in state_dict and not self._plain_state():
            state_dict[prefix + _EXTRA] = self.get_extra_state()  # there is nothing to lose
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)

    @classmethod
    def _rebuild(cls, state: dict[str, Tensor]) -> Self:
        description = _read(state[_EXTRA]) if _EXTRA in state else cls._infer_description(state)
        kind = _class_named(description["class"])
        if not issubclass(kind, cls):
            raise TypeError(f"it is that of a {kind.__name__}")
        module = kind._blank(description["values"])
        for name, present in description["buffers"].items():
            module.register_buffer(name, state[name] if present else None)
        for name, learned in description["parameters"].items():
            setattr(module, name, nn.Parameter(state[name], learned))
        for name, outline in description["parts"].items():
            own = _below(state, f"{name}.")
            if outline == "other":
                module.get_submodule(name).load_state_dict(own, assign=True)
            else:
                module.add_module(name, _rebuild_part(outline, own))
        module._check_state()
        return module

    @classmethod
    def _infer_description(cls, state: dict[str, Tensor]) -> dict[str, Any]:
        """For bare tensors, as in files of format 1. Parts have the classes that annotate them."""
        if cls.plain:
            raise KeyError(_EXTRA)
        parts = dict.fromkeys(name.partition(".")[0] for name in state if "." in name)
        return {
            "class": _name_of(cls),
            "values": {},
            "parts": {name: _name_of(cls.__annotations__[name]) for name in parts},
            "parameters": {},
            "buffers": {name: True for name in state if "." not in name},
        }


def _name_of(kind: type) -> str:
    """The package and the class, so that a saved name outlives the renaming of a private file."""
    return ".".join([*kind.__module__.split(".")[:2], kind.__name__])


def _class_named(name: str) -> type[Stateful]:
    library, package, *_ = name.split(".")
    if name not in _CLASSES and library == "rctorch":
        import_module(f"rctorch.{package}")
    return _CLASSES[name]


def _outline(part: nn.Module | None) -> Any:
    if isinstance(part, nn.ModuleList) and "other" not in (members := list(map(_outline, part))):
        return members
    if isinstance(part, Stateful):
        return _name_of(type(part))
    return None if part is None else "other"


def _rebuild_part(outline: Any, state: dict[str, Tensor]) -> nn.Module | None:
    if isinstance(outline, tuple):
        members: Any = (_rebuild_part(o, _below(state, f"{i}.")) for i, o in enumerate(outline))
        return nn.ModuleList(members)
    return None if outline is None else _class_named(outline)._rebuild(state)


def _below(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): v for name, v in state.items() if name.startswith(prefix)}


def _read(extra_state: Tensor) -> dict[str, Any]:
    def frozen(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: frozen(item) for key, item in value.items()}
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return frozen(json.loads(bytes(extra_state.to(torch.uint8).tolist())))
