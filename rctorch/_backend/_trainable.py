"""Quantities that an optimiser may move freely, and that stay in their range all the same."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from rctorch._backend._state import Stateful
from rctorch._checks import check_choice


class Constraint(NamedTuple):
    """A map from the whole line into a range, and a way back."""

    from_raw: Callable[[Tensor], Tensor]
    to_raw: Callable[[Tensor], Tensor]


def _mirror(raw: Tensor) -> Tensor:
    """``abs`` with slope one at zero, so that a value which starts on its limit can leave it."""
    return torch.where(raw < 0, -raw, raw)


def _fraction(raw: Tensor) -> Tensor:
    return (-_mirror(raw)).exp().clamp(min=torch.finfo(raw.dtype).tiny)


NON_NEGATIVE = Constraint(_mirror, torch.clone)
FRACTION = Constraint(_fraction, lambda value: -value.log())  # (0, 1], on a logarithmic scale


class Trainable(Stateful):
    """A module with a ``trainable`` choice among the buffers that ``ranges`` names.

    A quantity with a range is learned as the parameter ``raw_<name>``, and read as ``<name>``.
    """

    ranges: ClassVar[Mapping[str, Constraint | None]] = {}

    def _learn(self, trainable: bool | str | Collection[str], free: Collection[str] = ()) -> None:
        """Turn buffers into parameters. Those in ``free`` are not held to their range."""
        if isinstance(trainable, bool):
            trainable = [n for n in self.ranges if trainable and self._buffers.get(n) is not None]
        for name in [trainable] if isinstance(trainable, str) else dict.fromkeys(trainable):
            check_choice("trainable", name, self.ranges)
            if name in self._parameters:
                raise ValueError(
                    f"{name} is an nn.Parameter, which is learned as it is. For trainable= to "
                    "keep it in range, pass a plain tensor."
                )
            value: Any = self._buffers.pop(name)
            if (limits := self.ranges[name]) is None or name in free:
                self.register_parameter(name, nn.Parameter(value.detach()))
            else:
                self.register_parameter(f"raw_{name}", nn.Parameter(limits.to_raw(value.detach())))

    def __getattr__(self, name: str) -> Any:
        limits = type(self).ranges.get(name)
        # A replica made by DataParallel holds its parameters as plain attributes.
        if limits is not None and (
            f"raw_{name}" in self._parameters or f"raw_{name}" in self.__dict__
        ):
            return limits.from_raw(getattr(self, f"raw_{name}"))
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in type(self).ranges:
            self._parameters.pop(f"raw_{name}", None)
            if name not in self._parameters:
                self._buffers.setdefault(name, None)
        super().__setattr__(name, value)
