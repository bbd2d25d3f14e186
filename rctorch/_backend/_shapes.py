"""What a time loop checks before it starts, because compiled code checks no bounds."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

Size = int | tuple[int, ...]


def check_tensors(like: Tensor, dtype: torch.dtype | None = None, /, **wanted: Any) -> None:
    """Require each ``name=(tensor, *sizes)`` to have those sizes, and the device of ``like``.

    A size may be a tuple of choices. The dtype is that of ``like`` unless it is given. An absent
    tensor passes.
    """
    dtype, device = dtype or like.dtype, like.device
    for name, (tensor, *sizes) in wanted.items():
        if tensor is None:
            continue
        if list(tensor.shape) != sizes and not _fits(tensor.shape, sizes):
            shape = tuple(max(size) if isinstance(size, tuple) else size for size in sizes)
            raise ValueError(f"{name} must have shape {shape}; got {tuple(tensor.shape)}.")
        if tensor.dtype != dtype or tensor.device != device:
            raise ValueError(
                f"{name} is {tensor.dtype} on {tensor.device}, but must be {dtype} on {device} "
                "like the rest of the module. Convert one of them with .to()."
            )


def _fits(shape: tuple[int, ...], sizes: list[Size]) -> bool:
    return len(shape) == len(sizes) and all(
        found in size if isinstance(size, tuple) else found == size
        for found, size in zip(shape, sizes, strict=True)
    )


def check_indices(name: str, indices: np.ndarray, count: int) -> None:
    """Require ``0 <= indices < count``."""
    if indices.size and indices.view(f"u{indices.itemsize}").max() >= max(count, 0):
        raise ValueError(f"{name} must hold indices from 0 to {count - 1}; rebuild the module.")


def check_csr(row_starts: Tensor, columns: Tensor, n_columns: int) -> None:
    """Require the two index arrays of a sparse matrix to describe one."""
    starts = row_starts.numpy(force=True)
    if starts[0] != 0 or starts[-1] != len(columns) or (starts[1:] < starts[:-1]).any():
        raise ValueError("The graph is not a valid CSR matrix. Set it again from a whole matrix.")
    check_indices("The graph", columns.numpy(force=True), n_columns)


def spread(tensor: Tensor, size: int) -> Tensor:
    """One value repeated ``size`` times; any other tensor as it is."""
    return tensor.reshape(1).expand(size) if tensor.numel() == 1 else tensor
