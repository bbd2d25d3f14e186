"""A time loop as a torch operator, and the one place where its schedule is chosen."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rctorch._backend._fused import fusing
from rctorch._backend._modes import (
    HALVES,
    is_plain,
    recording,
    transforming,
    under_autocast,
    widened,
)
from rctorch._backend._threads import borrowing_torchs_threads

Outputs = Sequence[Tensor]

_CONTIGUOUS = torch.contiguous_format
_LIBRARY = torch.library.Library("rctorch", "FRAGMENT")
_SCHEMA_TYPES = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    int: "SymInt",
    float: "float",
    bool: "bool",
    str: "str",
}


class Schedule(NamedTuple):
    """A faster way through a loop than torch's. It is given plain tensors, already checked.

    ``accepts(problem, tracked)`` says whether it can ``run(problem)``, and with ``tracked``
    whether it can also ``reverse(problem, outputs, grads, wanted)``. That returns the gradients
    of the tensors whose names are ``wanted``.
    """

    accepts: Callable[[Any, bool], bool]
    run: Callable[[Any], Outputs]
    reverse: Callable[[Any, Outputs, Outputs, Collection[str]], Mapping[str, Tensor]] | None = None


def on_cpu(problem: Any, tracked: bool) -> bool:
    """The ``accepts`` of a schedule that takes every problem on the CPU."""
    return problem[0].is_cpu


class Loop[Problem: tuple]:
    """Calls on a ``problem``: a named tuple of tensors and plain values, with a tensor first.

    The first of ``schedules`` that accepts the problem runs it, and ``in_torch`` does if none
    will, or under a transform. Half precision is widened, and autocast is off inside. Compilers
    and tracers see one operator, ``torch.ops.rctorch.<name>``, and so never unroll time.

    Parameters
    ----------
    name : str
    kind : type
        The class of the problems. Its annotations become the operator's schema.
    in_torch : callable
        The reference: from a problem to its output tensors, by differentiable torch operations.
    empty : callable
        From a problem to contiguous tensors of the outputs' shapes.
    check : callable
        ``check(problem, with_values)`` raises unless every schedule can take the problem safely.
        It may read the tensors' values only if told so.
    prepare : callable, optional
        Broadcasts and reshapes a caller's problem. It returns the problem for the schedules, and
        a function that gives their outputs the caller's shapes.
    schedules : sequence of Schedule
    """

    def __init__(
        self,
        name: str,
        kind: type[Problem],
        *,
        in_torch: Callable[[Problem], Outputs],
        empty: Callable[[Problem], Outputs],
        check: Callable[[Problem, bool], None],
        prepare: Callable[[Problem], tuple[Problem, Callable[[Outputs], Outputs]]] | None = None,
        schedules: Sequence[Schedule] = (),
    ) -> None:
        self.in_torch, self.check, self.prepare = in_torch, check, prepare
        self.schedules = list(schedules)
        self._kind: Any = kind
        self._names = list(kind.__annotations__)
        schema = ", ".join(f"{_SCHEMA_TYPES[t]} {n}" for n, t in kind.__annotations__.items())

        # This one decomposes, so even a recorded graph chooses anew under a transform.
        decomposing = ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition")
        self.operator = _define(name, schema, lambda *a: self._choose(self._kind(*a)), decomposing)
        self.forward = _define(
            f"{name}_forward",
            f"bool tracked, {schema}",
            lambda tracked, *a: self._run(self._kind(*a), tracked),
        )
        self.backward = _define(
            f"{name}_backward",
            f"Tensor[] outputs, Tensor[] grads, int[] wanted, {schema}",
            lambda outputs, grads, wanted, *a: self._reverse(
                self._kind(*a), outputs, grads, wanted
            ),
        )

        def empty_grads(outputs: Outputs, grads: Outputs, wanted: list[int], *a: Any) -> Outputs:
            return [a[i].new_empty(a[i].shape) for i in wanted]

        register_fake = torch.library.register_fake
        register_fake(self.forward, lambda _, *a: list(empty(self._kind(*a))), lib=_LIBRARY)
        register_fake(self.backward, empty_grads, lib=_LIBRARY)
        torch.library.register_autograd(
            self.forward, self._differentiate, setup_context=_save, lib=_LIBRARY
        )

    def __call__(self, problem: Problem) -> Outputs:
        return self.operator(*problem) if recording() else self._choose(problem)

    def _choose(self, problem: Problem) -> Outputs:
        first = problem[0]
        if any(isinstance(part, Tensor) and part.dtype in HALVES for part in problem):
            wide = (widened(part) if isinstance(part, Tensor) else part for part in problem)
            outputs = self._choose(self._kind(*wide))
            if under_autocast(first):
                return outputs
            return [part.to(first.dtype) if part.is_floating_point() else part for part in outputs]
        if self.prepare is None:
            return list(self._dispatch(problem))
        problem, finish = self.prepare(problem)
        return list(finish(self._dispatch(problem)))

    def _dispatch(self, problem: Problem) -> Outputs:
        tensors = [part for part in problem if isinstance(part, Tensor)]
        tracked = torch.is_grad_enabled() and any(part.requires_grad for part in tensors)
        plain = all(map(is_plain, tensors)) and not torch._C._len_torch_dispatch_stack()
        if transforming() or not fusing():
            self.check(problem, plain and not transforming() and problem[0].is_cpu)
            return self._in_torch(problem)
        if plain and not tracked:
            return self._run(problem, False, contiguous=False)
        if plain and self._schedule(problem, True) is None:
            self.check(problem, problem[0].is_cpu)
            return self._in_torch(problem)
        outputs = self.forward(tracked, *problem)
        # The backward pass reads the outputs, which the next layer may change in place.
        return [part.clone() for part in outputs] if tracked else outputs

    def _schedule(self, problem: Problem, tracked: bool) -> Schedule | None:
        able = (each for each in self.schedules if each.reverse or not tracked)
        return next((each for each in able if each.accepts(problem, tracked)), None)

    def _in_torch(self, problem: Problem) -> Outputs:
        with _without_autocast(problem[0]):
            return self.in_torch(problem)

    def _run(self, problem: Problem, tracked: bool, contiguous: bool = True) -> Outputs:
        self.check(problem, problem[0].is_cpu)
        with torch.no_grad(), _without_autocast(problem[0]):
            schedule = self._schedule(problem, tracked)
            outputs = schedule.run(problem) if schedule else self.in_torch(problem)
        return [part.contiguous() for part in outputs] if contiguous else outputs

    def _differentiate(self, ctx: Any, grads: Outputs) -> tuple[Tensor | None, ...]:
        saved = iter(ctx.saved_tensors)
        problem = self._kind(*(next(saved) if part is Tensor else part for part in ctx.outline))
        wanted = [i for i, needed in enumerate(ctx.needs_input_grad[1:]) if needed]
        names = [self._names[i] for i in wanted]
        batched = any(map(torch._C._functorch.is_legacy_batchedtensor, grads))
        if torch.is_grad_enabled() or transforming() or batched:
            found = gradients(self._in_torch, problem, grads, names)
        else:
            computed = self.backward(list(saved), list(grads), wanted, *problem)
            found = dict(zip(names, computed, strict=True))
        return (None, *map(found.get, self._names))

    def _reverse(
        self, problem: Problem, outputs: Outputs, grads: Outputs, wanted: list[int]
    ) -> Outputs:
        self.check(problem, problem[0].is_cpu)  # `.data` may have been replaced since
        schedule, names = self._schedule(problem, True), [self._names[i] for i in wanted]
        with torch.no_grad(), _autograd_inside_operator(), _without_autocast(problem[0]):
            if schedule is None or schedule.reverse is None:
                found: Mapping[str, Tensor] = gradients(self._in_torch, problem, grads, names)
            else:
                found = schedule.reverse(problem, outputs, grads, names)
            pairs = ((found[self._names[i]], problem[i]) for i in wanted)
            return [g.to(t).reshape(t.shape).clone(memory_format=_CONTIGUOUS) for g, t in pairs]


def gradients(
    function: Callable[[Any], Outputs], problem: Any, grads: Outputs, wanted: Collection[str]
) -> dict[str, Tensor]:
    """Those of the ``wanted`` tensors of ``problem``, through ``function(problem)``.

    The tensors are taken as independent. The result is differentiable if gradients are on.
    """
    again, given = torch.is_grad_enabled(), {name: getattr(problem, name) for name in wanted}
    with torch.enable_grad():
        own = {n: t.view_as(t) if again else t.detach().requires_grad_() for n, t in given.items()}
        pairs = zip(function(problem._replace(**own)), grads, strict=True) if own else ()
        if not (tracked := [pair for pair in pairs if pair[0].requires_grad]):
            return {name: torch.zeros_like(part) for name, part in given.items()}
        outputs, weights = zip(*tracked, strict=True)
        options: Any = {"create_graph": again, "materialize_grads": True}
        found = torch.autograd.grad(outputs, list(own.values()), weights, **options)
    return dict(zip(wanted, found, strict=True))


def _save(ctx: Any, inputs: tuple, output: Outputs) -> None:
    ctx.outline = [Tensor if isinstance(part, Tensor) else part for part in inputs[1:]]
    ctx.save_for_backward(*(part for part in inputs if isinstance(part, Tensor)), *output)


def _define(
    name: str,
    schema: str,
    function: Callable[..., Outputs],
    keys: Sequence[str] = ("CompositeExplicitAutograd",),
) -> Any:
    """``torch.library.custom_op`` would import the compiler, which takes seconds, on first use."""
    hidden = cache(lambda: torch.compiler.disable(function))

    def call(*arguments: Any) -> Outputs:
        with borrowing_torchs_threads():
            return (hidden() if "torch._dynamo" in sys.modules else function)(*arguments)

    _LIBRARY.define(f"{name}({schema}) -> Tensor[]", tags=[torch.Tag.cudagraph_unsafe])
    for key in keys:
        _LIBRARY.impl(name, call, key)
    return getattr(torch.ops.rctorch, name).default


def _without_autocast(like: Tensor) -> Any:
    return torch.autocast(like.device.type, enabled=False) if under_autocast(like) else ExitStack()


def _autograd_inside_operator() -> ExitStack:
    """The dispatcher turns autograd off before it calls an operator's implementation."""
    stack, keys = ExitStack(), torch._C.DispatchKey
    for key in (keys.AutogradFunctionality, keys.ADInplaceOrView):
        stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
    return stack
