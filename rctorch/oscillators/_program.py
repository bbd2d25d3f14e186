"""A vector field as a straight line of arithmetic, from which its derivative follows.

The field is called once on symbols. The numbers and scalar tensors that it uses become further
constants, so one program serves whatever values they take, and carries their gradients.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

from torch import Tensor

# Each operation on {0} and {1}; then their gradients, from the result {r} and its gradient {g}.
_RULES = {
    "add": ("{0} + {1}", "{g}", "{g}"),
    "sub": ("{0} - {1}", "{g}", "-{g}"),
    "mul": ("{0} * {1}", "{g} * {1}", "{g} * {0}"),
    "truediv": ("{0} / {1}", "{g} / {1}", "-{g} * {r} / {1}"),
    "pow": ("{0} ** {1}", "{g} * {1} * {0} ** ({1} - 1)", "{g} * {r} * log({0} + ({0} == 0))"),
    "neg": ("-{0}", "-{g}"),
    "abs": ("abs({0})", "{g} * sign({0})"),
    "sqrt": ("sqrt({0})", "{g} / ({r} + {r})"),
    "exp": ("exp({0})", "{g} * {r}"),
    "log": ("log({0})", "{g} / {0}"),
    "sin": ("sin({0})", "{g} * cos({0})"),
    "cos": ("cos({0})", "-{g} * sin({0})"),
    "tanh": ("tanh({0})", "{g} - {g} * {r} * {r}"),
}
FUNCTIONS = ("abs", "sign", "sqrt", "exp", "log", "sin", "cos", "tanh")
_LARGEST_PRODUCT = 8


class Program(NamedTuple):
    """``steps[i]`` is the operation that gives ``t<i>`` from ``u<j>``, ``c<j>`` or ``t<j>``."""

    n_variables: int
    n_constants: int
    steps: tuple[tuple[str, ...], ...]
    results: tuple[str, ...]

    @property
    def name(self) -> str:
        return _name_of(self)

    @property
    def variables(self) -> list[str]:
        return [f"u{i}" for i in range(self.n_variables)]

    @property
    def constants(self) -> list[str]:
        return [f"c{i}" for i in range(self.n_constants)]

    def forward_lines(self) -> list[str]:
        """Python statements that define the ``results``."""
        return [f"t{i} = {_RULES[op][0].format(*on)}" for i, (op, *on) in enumerate(self.steps)]

    def backward_lines(self) -> tuple[list[str], dict[str, str]]:
        """What follows ``forward_lines`` in reverse-mode differentiation.

        The gradient of result ``j`` is ``g<j>``. Returns statements, and an expression for the
        gradient of each variable and constant that the results depend on.
        """
        lines: list[str] = []
        terms: dict[str, list[str]] = {}
        for j, result in enumerate(self.results):
            terms.setdefault(result, []).append(f"g{j}")
        for i, (op, *on) in reversed(list(enumerate(self.steps))):
            if f"t{i}" in terms:
                lines.append(f"d{i} = {' + '.join(terms.pop(f't{i}'))}")
                for operand, rule in zip(on, _RULES[op][1:], strict=True):
                    terms.setdefault(operand, []).append(rule.format(*on, g=f"d{i}", r=f"t{i}"))
        return lines, {name: " + ".join(parts) for name, parts in terms.items()}

    def source(self) -> list[str]:
        """The lines that define ``field(*variables, *constants)`` in terms of ``FUNCTIONS``."""
        head = f"def {self.name}({', '.join(self.variables + self.constants)}):"
        body = [*self.forward_lines(), f"return ({', '.join(self.results)},)"]
        return [head, *(f"    {line}" for line in body)]


@cache
def _name_of(program: Program) -> str:
    return f"field_{hashlib.sha256(repr(program).encode()).hexdigest()[:16]}"


def define(lines: Sequence[str], library: Any, names: Mapping[str, Any] | None = None) -> Any:
    """The function that ``lines`` define, with the ``FUNCTIONS`` of ``library``."""
    known = {"__name__": __name__, **{name: getattr(library, name) for name in FUNCTIONS}}
    defined: dict[str, Any] = {}
    exec(compile("\n".join(lines), __file__, "exec"), known | dict(names or {}), defined)
    return defined.popitem()[1]


class _Tape:
    def __init__(self, n_constants: int) -> None:
        self.n_constants = n_constants
        self.steps: list[tuple[str, ...]] = []
        self.numbers: list[float | Tensor] = []

    def name(self, value: Any) -> str:
        if isinstance(value, _Symbol) and value.tape is self:
            return value.name
        if isinstance(value, Tensor) and value.numel() == 1:
            self.numbers.append(value.reshape(()))
        elif isinstance(value, Real):
            self.numbers.append(float(value))
        else:
            raise TypeError(f"{value!r} is not a scalar.")
        return f"c{self.n_constants + len(self.numbers) - 1}"

    def record(self, operation: str, *operands: Any) -> "_Symbol":
        self.steps.append((operation, *map(self.name, operands)))
        return _Symbol(self, f"t{len(self.steps) - 1}")


class _Symbol:
    """It has no value, so a field that branches on one, or converts one, raises TypeError."""

    def __init__(self, tape: _Tape, name: str) -> None:
        self.tape, self.name = tape, name

    def __bool__(self) -> bool:
        raise TypeError("A symbol has no value.")

    def __eq__(self, other: object) -> bool:
        return bool(self)

    def __pow__(self, exponent: Any) -> "_Symbol":
        if not isinstance(exponent, int | float) or exponent not in range(1, _LARGEST_PRODUCT + 1):
            return self.tape.record("pow", self, exponent)
        return self if exponent == 1 else self.tape.record("mul", self, self ** (exponent - 1))

    def square(self) -> "_Symbol":
        return self**2

    @classmethod
    def __torch_function__(cls, function: Any, kinds: Any, args: Any, kwargs: Any = None) -> Any:
        if kwargs or not isinstance(args[0], cls):
            return NotImplemented  # Python then tries the symbol's reflected operator
        return getattr(args[0], function.__name__)(*args[1:])


def _define_methods(operation: str) -> None:
    def method(*operands: Any) -> _Symbol:
        return operands[0].tape.record(operation, *operands)

    for name in (operation, f"__{operation}__"):
        setattr(_Symbol, name, vars(_Symbol).get(f"__{operation}__", method))
    setattr(_Symbol, f"__r{operation}__", lambda own, other: own.tape.record(operation, other, own))


for _operation in _RULES:
    _define_methods(_operation)


def trace_field(
    field: Callable[..., Sequence[Any]], n_variables: int, n_constants: int
) -> tuple[Program, list[float | Tensor]] | None:
    """The program of ``field`` and its further constants, or None if it is not such arithmetic."""
    tape = _Tape(n_constants)
    names = [f"u{i}" for i in range(n_variables)] + [f"c{i}" for i in range(n_constants)]
    try:
        results = tuple(map(tape.name, field(*(_Symbol(tape, name) for name in names))))
    except Exception:  # a real fault shows again when the field is called on tensors
        return None
    if len(results) != n_variables:
        return None
    n_constants += len(tape.numbers)
    return Program(n_variables, n_constants, tuple(tape.steps), results), tape.numbers
