"""Pass a vector field through a torch operator, which takes only tensors and plain values.

The field travels as a key. All that it closes over and that needs a gradient travels at the end of
its constants, so that every schedule and every solver differentiates it like any other constant.
"""

import uuid
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rctorch._backend import recording, widened
from rctorch.oscillators._fields import OSCILLATORS, Oscillator, own_parameters, slopes_at_start
from rctorch.oscillators._program import Program, define, trace_field

_PROGRAMS: dict[str, Program] = {}
_FIELDS: WeakValueDictionary[str, "Field"] = WeakValueDictionary()


def _traced(oscillator: Oscillator, constants: Tensor) -> tuple[str, Tensor] | None:
    traced = trace_field(oscillator.field, len(oscillator.start), len(oscillator.constants))
    if traced is None:
        return None
    program, numbers = traced
    _PROGRAMS[program.name] = program
    if all(isinstance(number, float) for number in numbers):
        further = constants.new_tensor(numbers)
    else:
        like: dict[str, Any] = {"dtype": constants.dtype, "device": constants.device}
        further = torch.stack([torch.as_tensor(number, **like) for number in numbers])
    return program.name, torch.cat([constants, further])


_BUILT_IN = {
    (id(known.field), len(known.start), len(known.constants)): bound[0]
    for known in OSCILLATORS.values()
    if (bound := _traced(known, torch.zeros(0, device="cpu"))) and not len(bound[1])
}


class Field:
    """The field of one oscillator, known by ``key`` for as long as this object lives."""

    def __init__(self, oscillator: Oscillator) -> None:
        self.oscillator = oscillator
        key = _BUILT_IN.get(
            (id(oscillator.field), len(oscillator.start), len(oscillator.constants))
        )
        self.built_in, self.key = key is not None, key or uuid.uuid4().hex
        self.closed_over: list[Tensor] = []
        if not self.built_in:
            self.closed_over, _FIELDS[self.key] = self.find_closed_over(), self

    def __reduce__(self) -> tuple[Any, ...]:
        return Field, (self.oscillator,)

    def bind(self, constants: Tensor) -> tuple[str, Tensor]:
        """The key and the constants for one call."""
        if self.built_in:
            return self.key, constants
        if not recording():  # in a recorded call, the field is traced inside the operator
            if traced := _traced(self.oscillator, constants):
                return traced
            self.closed_over = self.find_closed_over()
        further = [part.flatten().to(constants) for part in self.tensors()]
        return self.key, torch.cat([constants, *further])

    def tensors(self) -> list[Tensor]:
        return own_parameters(self.oscillator.field) + self.closed_over

    def find_closed_over(self) -> list[Tensor]:
        with _Finding(own_parameters(self.oscillator.field)) as finding:
            slopes_at_start(self.oscillator)
        return finding.found


class _Finding(TorchFunctionMode):
    """Notes the tensors that need a gradient, and that no operation in its sight has made."""

    def __init__(self, known: Sequence[Tensor]) -> None:
        super().__init__()
        self.seen: dict[int, Any] = {id(tensor): tensor for tensor in known}
        self.found: list[Tensor] = []

    def __torch_function__(
        self, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        for part in tree_leaves((args, kwargs)):
            if isinstance(part, Tensor) and part.requires_grad and id(part) not in self.seen:
                self.seen[id(part)] = part
                self.found.append(part)
        result = function(*args, **kwargs or {})
        self.seen.update((id(part), part) for part in tree_leaves(result))
        return result


class _Replacing(TorchFunctionMode):
    def __init__(self, by_id: dict[int, Tensor]) -> None:
        super().__init__()
        self.by_id = by_id

    def __torch_function__(
        self, function: Any, kinds: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(Tensor, lambda t: self.by_id.get(id(t), t), (args, kwargs))
        return function(*args, **kwargs or {})


def own_field(key: str) -> Field:
    if key not in _FIELDS:
        raise RuntimeError(
            "This graph was recorded from an OscillatorNetwork with a field of your own, and runs "
            "only while that network exists. Build the network, and record it again."
        )
    return _FIELDS[key]


def sizes(key: str) -> tuple[int, int]:
    """The numbers of variables and of constants that go with ``key``."""
    if key in _PROGRAMS:
        return _PROGRAMS[key][:2]
    field = own_field(key)
    further = sum(part.numel() for part in field.tensors())
    return len(field.oscillator.start), len(field.oscillator.constants) + further


def as_program(key: str, constants: Tensor) -> tuple[Program, Tensor] | None:
    """The program for ``key`` and all of its constants, of which ``constants`` are the first."""
    if key in _PROGRAMS:
        return _PROGRAMS[key], constants
    field = own_field(key)
    traced = None if field.tensors() else _traced(field.oscillator, constants)
    return None if traced is None else (_PROGRAMS[traced[0]], traced[1])


def as_function(key: str, constants: Tensor) -> Callable[..., Sequence[Any]]:
    """The field on tensors, as a function of its variables alone."""
    if key in _PROGRAMS:
        function, own = _on_tensors(_PROGRAMS[key]), constants.unbind()
        return lambda *variables: function(*variables, *own)
    field = own_field(key)
    if not {id(part) for part in field.find_closed_over()} <= set(map(id, field.closed_over)):
        raise RuntimeError(
            "The oscillator's field now closes over other tensors than when it was called or "
            "compiled. Make the field an nn.Module that holds its parameters."
        )
    function, tensors = field.oscillator.field, field.tensors()
    first, *further = constants.split(
        [len(field.oscillator.constants), *map(Tensor.numel, tensors)]
    )
    by_id = {
        id(t): flat.view(t.shape).to(widened(t)) for t, flat in zip(tensors, further, strict=True)
    }
    own = first.unbind()

    def replaced(*variables: Tensor) -> Sequence[Any]:
        with _Replacing(by_id):
            return function(*variables, *own)

    return replaced if by_id else lambda *variables: function(*variables, *own)


@cache
def _on_tensors(program: Program) -> Callable[..., Sequence[Any]]:
    return define(program.source(), torch)
