"""Where a loop over CUDA tensors runs: in a fused kernel, on the host, or in the torch loop."""

import copy
import math
import threading
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rctorch._backend._loop import Loop, Outputs, Schedule, gradients
from rctorch._backend._triton import KernelError

# Estimates, in seconds. `python -m benchmarks.cuda` shows how well they choose on a given card.
_TORCH_OPERATION = 8e-6
_FUSED_STEP = 4e-6
_WORTH_A_CARD = 2e10  # multiply-adds: half a second on the host

_TOLERANCES = {torch.float32: 1e-3, torch.float64: 1e-8}
_SHARE_OFF = 1 / 8


class Pace(NamedTuple):
    """What one step of a problem costs."""

    on_host: float  # seconds on two cores; infinite if the host cannot take it
    n_operations: float  # in the torch loop
    n_launches: float = 0  # of the fused kernel, if it cannot keep the time loop to itself
    reverses_on_host: bool = True


class Kernel(NamedTuple):
    """A loop in Triton.

    ``plan(problem)`` gives the constants for which it is compiled, or None if it cannot take the
    problem. ``run`` and ``reverse`` are those of a ``Schedule``, with the plan as first argument.
    ``trial(problem)`` is a few well-conditioned steps that the same plan can run. If ``draws``,
    a few rows of their result may differ, as a rounding error can choose another random draw.
    """

    plan: Callable[[Any], Any]
    trial: Callable[[Any], Any]
    run: Callable[[Any, Any], Outputs]
    reverse: Callable[..., Mapping[str, Tensor]] | None = None
    draws: bool = False


def on_card(tensor: Tensor) -> bool:
    """Whether the tensor is on a card, and its values may be read: no CUDA graph is recording."""
    return tensor.is_cuda and not torch.cuda.is_current_stream_capturing()


def device_for(multiply_adds: float, device: torch.device) -> torch.device:
    """``device``, or the CPU for a job of many small steps whose products are too few to pay."""
    return device if multiply_adds >= _WORTH_A_CARD else torch.device("cpu")


def host_copy[Module: nn.Module](module: Module) -> Module:
    """The module if it is on the CPU, and otherwise a copy there, for narrow work."""
    return copy.deepcopy(module).cpu() if any(map(on_card, module.buffers())) else module


@cache
def has_triton() -> bool:
    return find_spec("triton") is not None


class CardSchedule:
    """Gives ``loop`` a first schedule, for CUDA tensors. Every way draws the same numbers."""

    def __init__(self, loop: Loop, pace: Callable[[Any], Pace], kernel: Kernel | None = None):
        self.loop, self.pace, self.kernel = loop, pace, kernel
        self.on_host = list(loop.schedules)
        self.trusted: set[tuple] = set()
        self.failed: set[tuple] = set()
        self._lock = threading.Lock()
        loop.schedules.insert(0, Schedule(self.accepts, self.run, self.reverse))

    def accepts(self, problem: Any, tracked: bool) -> bool:
        return on_card(problem[0]) and self.place(problem, tracked) != "torch"

    def place(self, problem: Any, tracked: bool = False) -> str:
        """Which of "host", "kernel" and "torch" should be quickest."""
        pace = self.pace(problem)
        can_reverse = pace.reverses_on_host and all(schedule.reverse for schedule in self.on_host)
        seconds = {
            "host": pace.on_host if can_reverse or not tracked else math.inf,
            "torch": pace.n_operations * _TORCH_OPERATION,
        }
        if self._plan(problem, tracked) is not None:
            seconds["kernel"] = _FUSED_STEP + 3 * _TORCH_OPERATION * pace.n_launches
        return min(seconds, key=seconds.__getitem__)

    def run(self, problem: Any) -> Outputs:
        if self.place(problem) == "host":
            moved = self._moved(problem)
            outputs = self._host_schedule(moved, False).run(moved)
            # A count of substeps belongs on the host.
            return [part.to(problem[0].device) if part.ndim else part for part in outputs]
        outputs = self._fused(problem, False, lambda kernel, plan: kernel.run(plan, problem))
        return self.loop.in_torch(problem) if outputs is None else outputs

    def reverse(
        self, problem: Any, outputs: Outputs, grads: Outputs, wanted: Collection[str]
    ) -> Mapping[str, Tensor]:
        if self.place(problem, True) == "host":
            moved, given = self._moved(problem), ([t.cpu() for t in ts] for ts in (outputs, grads))
            return self._host_schedule(moved, True).reverse(moved, *given, wanted)
        found = self._fused(
            problem, True, lambda k, plan: k.reverse(plan, problem, outputs, grads, wanted)
        )
        return gradients(self.loop.in_torch, problem, grads, wanted) if found is None else found

    def _moved(self, problem: Any) -> Any:
        moved = _with_each(lambda tensor: tensor.detach().cpu(), problem)
        self.loop.check(moved, True)
        return moved

    def _host_schedule(self, problem: Any, tracked: bool) -> Any:
        return next(each for each in self.on_host if each.accepts(problem, tracked))

    def _plan(self, problem: Any, tracked: bool) -> Any:
        kernel, like = self.kernel, problem[0]
        if kernel is None or (tracked and not kernel.reverse) or not has_triton():
            return None
        plan = kernel.plan(problem) if like.dtype in _TOLERANCES else None
        return None if (like.device, like.dtype, plan) in self.failed else plan

    def _fused(self, problem: Any, tracked: bool, call: Callable[[Any, Any], Any]) -> Any:
        """``call(kernel, plan)`` if the kernel has passed its trial, or passes it now."""
        self.loop.check(problem, True)  # a kernel checks no index
        if (plan := self._plan(problem, tracked)) is None:
            return None
        key = (problem[0].device, problem[0].dtype, plan)
        try:
            with self._lock:
                if (*key, tracked) not in self.trusted and not self._try(problem, plan, tracked):
                    return None
                self.trusted.add((*key, tracked))
            return call(self.kernel, plan)
        except KernelError as error:
            with self._lock:
                is_first = not self.failed
                self.failed.add(key)
            if is_first:
                warnings.warn(
                    f"The Triton kernel for {self.loop.operator.name()} failed on {key[0]}, so "
                    "slower loops take its place. Results are not affected. Check that Triton is "
                    f"the version that torch asks for. The cause: {error}",
                    RuntimeWarning,
                    stacklevel=2,
                )
            return None

    def _try(self, problem: Any, plan: Any, tracked: bool) -> bool:
        """Compare a few steps with the torch loop. False if NaN or infinity leave it undecided."""
        kernel: Any = self.kernel
        trial = kernel.trial(_with_each(torch.detach, problem))
        try:
            expected = self.loop.in_torch(trial)
        except FloatingPointError:
            return False
        if not all(part.isfinite().all() for part in expected):
            return False
        if not tracked:
            try:
                _compare(kernel.run(plan, trial), expected, _SHARE_OFF * kernel.draws)
            except FloatingPointError as error:
                raise KernelError("it diverged where the torch loop did not.") from error
            return True
        # The first tensor's gradient passes through all of the kernel; torch finds the weights'.
        grads, name = [part.cos() for part in expected], trial._fields[0]
        found = kernel.reverse(plan, trial, expected, grads, [name])
        _compare([found[name]], [gradients(self.loop.in_torch, trial, grads, [name])[name]])
        return True


def _with_each(change: Callable[[Tensor], Tensor], problem: Any) -> Any:
    return problem._make(change(part) if isinstance(part, Tensor) else part for part in problem)


def _compare(found: Sequence[Tensor], expected: Sequence[Tensor], share_off: float = 0) -> None:
    for own, reference in zip(found, expected, strict=True):
        if reference.is_floating_point():
            errors = (own - reference).abs().reshape(len(own), -1).amax(1)
            close = errors <= _TOLERANCES[own.dtype] * reference.abs().max()
            if int((~close).sum()) > share_off * len(own):
                raise KernelError(f"it differs from the torch loop by {float(errors.max()):.2g}.")
