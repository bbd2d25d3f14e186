"""What torch is doing around a call: recording it, transforming it, or lowering its precision."""

import math

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import forward_ad

HALVES = (torch.float16, torch.bfloat16)


def recording() -> bool:
    """Whether ``torch.compile``, ``torch.export`` or ``torch.jit.trace`` is recording the call."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def transforming() -> bool:
    """Whether a ``torch.func`` transform or forward-mode differentiation is under way."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_plain(tensor: Tensor) -> bool:
    """Whether the tensor has values of its own, unlike a fake, meta or batched one."""
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and not tensor.is_meta
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and not torch._C._functorch.is_legacy_batchedtensor(tensor)
    )


def largest(tensor: Tensor) -> float | None:
    """The largest magnitude, under ``vmap`` too: infinite with NaN, and None without values."""
    if is_plain(tensor) and tensor.is_cpu and tensor.dtype not in HALVES and not transforming():
        number = float(abs(tensor.numpy(force=True)).max())  # torch's threads stay asleep
    else:
        value = tensor.detach().abs().amax()
        while torch._C._functorch.is_functorch_wrapped_tensor(value):
            value = torch._C._functorch.get_unwrapped(value)
        if is_fake(value) or (value.is_meta and type(value) is Tensor):
            return None
        with torch._C._DisableFuncTorch():
            number = float(value.amax() if value.ndim else value)
    return math.inf if math.isnan(number) else number


def widened(tensor: Tensor) -> Tensor:
    """In float32 if it was in half precision."""
    return tensor.float() if tensor.dtype in HALVES else tensor


def under_autocast(tensor: Tensor) -> bool:
    """Whether autocast is on for the tensor's device."""
    return not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def exact_matmul(left: Tensor, right: Tensor) -> Tensor:
    """``left @ right``, with no digit lost to autocast or TF32, and nor in its gradients.

    Those settings belong to the user, and they leave float64 alone.
    """
    backend = torch.backends.cuda if left.is_cuda else torch.backends.mkldnn
    if recording() or under_autocast(left) or backend.matmul.fp32_precision in ("tf32", "bf16"):
        return (left.double() @ right.double()).to(left.dtype)
    return left @ right
