"""Plain Python functions as Triton kernels. Triton is imported when the first one is launched.

A kernel is written in terms of ``tl``, and calls the same formulas as the other schedules. It is
translated from its source, together with every function that it calls. Time loops are ``while``
loops, because Triton 3.6 cannot interpret a ``range`` whose end is an argument.
"""

import ast
import hashlib
import inspect
import linecache
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    import triton.language as tl

Constant = Any  # annotates an argument for whose every value the kernel is compiled anew

# On a card these are CUDA's own, as in torch. The interpreter has only Triton's, or none.
_FROM_CUDA = ("sqrt", "exp", "log", "sin", "cos", "tanh", "pow")


class KernelError(RuntimeError):
    """A kernel could not be built or launched, or it gave a wrong result."""


def launch(kernel: Callable[..., None], grid: tuple[int, ...], *arguments: Any, **plan: Any) -> Any:
    """Run ``kernel`` on the device of its first argument. A string stands for a function's source.

    ``plan`` holds the constants, and ``num_warps``.
    """
    try:
        plan = {name: _of_text(v) if isinstance(v, str) else v for name, v in plan.items()}
        with torch.cuda.device_of(arguments[0]):
            return _of_function(kernel)[grid](*arguments, enable_fp_fusion=True, **plan)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:  # the outer errors only quote the callers' source
            cause = cause.__cause__
        raise KernelError(f"{type(cause).__name__}: {cause}") from error


def power_of_two(size: int) -> int:
    """The least that is at least ``size``. Triton's tiles have no other lengths."""
    return 1 << max(0, size - 1).bit_length()


def dense(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors as a kernel reads them: by address, in C order."""
    return tuple(tensor.detach().contiguous() for tensor in tensors)


@cache
def _of_function(function: Callable[..., Any]) -> Any:
    found = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    called = {name: value for name, value in found.items() if inspect.isfunction(value)}
    return _translate(inspect.getsource(function), called)


@cache
def _of_text(source: str) -> Any:
    return _translate(source, {"sign": _sign})


def _translate(source: str, called: Mapping[str, Callable[..., Any]]) -> Any:
    import triton
    import triton.language
    from triton.language.extra import libdevice

    stand_ins = {"tanh": _tanh, "pow": _pow} if triton.knobs.runtime.interpret else {}
    library = "tl" if stand_ins else "libdevice"
    renamed = {name: f"{library}.{name}" for name in _FROM_CUDA if name not in stand_ins}
    tree: Any = _Dialect(renamed | {"abs": "tl.abs"}).visit(ast.parse(source)).body[0]
    text, names = ast.unparse(tree) + "\n", {getattr(node, "id", "") for node in ast.walk(tree)}
    scope = {name: _of_function(f) for name, f in {**called, **stand_ins}.items() if name in names}
    scope |= {"__name__": __name__, "tl": triton.language, "libdevice": libdevice}
    # Triton reads a function's source through inspect, and so through this cache.
    file = f"<{tree.name} {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    exec(compile(text, file, "exec"), scope)
    # One binary serves every count, so the first check speaks for later calls too.
    counts = [argument.arg for argument in tree.args.args if argument.type_comment == "int"]
    return triton.jit(scope[tree.name], do_not_specialize=counts)


class _Dialect(ast.NodeTransformer):
    """Drops what Triton does not read, and spells the mathematical functions its way."""

    def __init__(self, renamed: Mapping[str, str]) -> None:
        self.renamed = renamed

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list, node.returns = [], None
        for argument in node.args.args:
            kind = ast.unparse(argument.annotation) if argument.annotation else ""
            argument.annotation = ast.Name("tl.constexpr") if kind == "Constant" else None
            argument.type_comment = kind
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: Any) -> ast.AST:
        return ast.Assign([node.target], self.visit(node.value), lineno=node.lineno)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self.renamed.get(node.id, node.id))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if not isinstance(node.op, ast.Pow):
            return self.generic_visit(node)
        base, exponent = ast.unparse(node.left), ast.unparse(node.right)
        call = f"sqrt({base})" if exponent == "0.5" else f"pow({base}, {exponent})"
        return self.visit(ast.parse(call, mode="eval").body)


def _sign(x: Any) -> Any:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _tanh(x: Any) -> Any:
    decay = tl.exp(-2 * abs(x.to(tl.float64)))
    return _sign(x) * ((1 - decay) / (1 + decay)).to(x.dtype)


def _pow(base: Any, exponent: Any) -> Any:
    size = tl.where(exponent == 0, 1, tl.exp(exponent * tl.log(abs(base))))
    signed = tl.where(exponent % 2 == 0, size, -size)
    return tl.where(base >= 0, size, tl.where(exponent % 1 == 0, signed, float("nan")))
