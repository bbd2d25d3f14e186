"""Any traced field, and its derived derivative, equal the field itself under autograd."""

import operator

import pytest
import torch

from rctorch.oscillators._program import define, trace_field

hypothesis = pytest.importorskip("hypothesis")
st = hypothesis.strategies

UNARY = [
    torch.sin,
    torch.cos,
    torch.tanh,
    abs,
    operator.neg,
    lambda x: x**3,
    lambda x: 1.5 - x,
    lambda x: (x * x + 1).sqrt().log(),
    lambda x: torch.exp(-x.square()),
]
BINARY = [
    operator.add,
    operator.sub,
    operator.mul,
    lambda a, b: a / (2 + torch.sin(b)),
    lambda a, b: (2 + torch.cos(a)) ** torch.tanh(b),
]
EXPRESSIONS = st.recursive(
    st.integers(0, 2),
    lambda inner: (
        st.tuples(st.sampled_from(UNARY), inner) | st.tuples(st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=6,
)


def evaluate(expression, arguments):
    if isinstance(expression, int):
        return arguments[expression]
    return expression[0](*(evaluate(part, arguments) for part in expression[1:]))


@hypothesis.settings(max_examples=100)
@hypothesis.given(EXPRESSIONS, EXPRESSIONS)
def test_a_program_and_its_pullback_equal_autograd(first, second):
    def field(*arguments):
        return evaluate(first, arguments), evaluate(second, arguments)

    point = torch.tensor([0.3, -0.8, 0.6], dtype=torch.float64, requires_grad=True)
    weights, slopes = point.new_tensor([0.7, -1.1]), torch.stack(field(*point))
    expected = torch.cat([slopes, *torch.autograd.grad(slopes, point, weights)])

    program, numbers = trace_field(field, n_variables=2, n_constants=1)
    lines, grads = program.backward_lines()
    results = [*program.results, *(grads.get(name, "0 * g0") for name in ("u0", "u1", "c0"))]
    body = [*program.forward_lines(), *lines, f"return {', '.join(results)}"]
    head = f"def both(g0, g1, {', '.join(program.variables + program.constants)}):"
    both = define([head, *(f"    {line}" for line in body)], torch)
    found = both(*weights, *point, *point.new_tensor(numbers))
    torch.testing.assert_close(torch.stack(found), expected)
