"""A reservoir's weights as plain tensors, and in the layout that the compiled loops read."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import (
    WIDTH,
    Array,
    check_csr,
    check_tensors,
    csr_matmul,
    exact_matmul,
    spread,
)
from rctorch.reservoir._formulas import leaky_update


class Units(NamedTuple):
    """A reservoir, padded to whole blocks of ``WIDTH`` units.

    Edge ``k`` of unit ``i`` lies at ``block_starts[i // WIDTH] + k * WIDTH + i % WIDTH``.
    """

    block_starts: Array
    sources: Array
    edge_weights: Array
    input_weights: Array  # (d, N)
    bias: Array
    leak_rate: Array

    @property
    def work_per_step(self) -> int:
        return self.sources.size + self.input_weights.size + 8 * self.bias.size

    def settled(self) -> "Units":
        """The same with every leak rate at one, as at a restart."""
        return self._replace(leak_rate=np.ones_like(self.leak_rate))


class Weights(NamedTuple):
    """``A`` in CSR form, then ``W`` ``(N, d)``, ``b`` and ``α``."""

    row_starts: Tensor
    sources: Tensor
    edge_weights: Tensor
    input_weights: Tensor
    bias: Tensor
    leak_rate: Tensor

    def per_unit(self) -> "Weights":
        """With a bias or leak rate that all units share written out for each."""
        if self.input_weights.ndim != 2 or not self.input_weights.numel():
            shape = tuple(self.input_weights.shape)
            raise ValueError(f"input_weights must have shape (n_units, n_inputs); got {shape}.")
        n_units = self.input_weights.shape[0]
        return Weights(*self[:4], spread(self.bias, n_units), spread(self.leak_rate, n_units))

    def check(self, with_values: bool) -> None:
        like, n_edges = self.input_weights, self.sources.numel()
        if not like.is_floating_point():
            raise ValueError(f"input_weights must be floating-point; got {like.dtype}.")
        n_units, _ = like.shape
        check_tensors(
            like,
            bias=(self.bias, n_units),
            leak_rate=(self.leak_rate, n_units),
            edge_weights=(self.edge_weights, n_edges),
        )
        indices = {"row_starts": (self.row_starts, n_units + 1), "sources": (self.sources, n_edges)}
        check_tensors(like, torch.int64, **indices)
        if with_values:
            check_csr(self.row_starts, self.sources, n_units)

    def step(self, value: Tensor, state: Tensor, leak_rate: Tensor) -> Tensor:
        """Eq. 2 in torch, with paths on the last axis: ``(d, B)`` and ``(N, B)`` to ``(N, B)``."""
        drive = exact_matmul(self.input_weights, value) + self.bias.reshape(-1, 1)
        if self.sources.numel():
            drive = drive + csr_matmul(self.row_starts, self.sources, self.edge_weights, state)
        return leaky_update(state, drive, leak_rate)

    def slots(self) -> tuple[Array, Array]:
        """Where each block of ``Units`` starts, and where each edge lies."""
        row_starts = self.row_starts.numpy(force=True)
        degrees = row_starts[1:] - row_starts[:-1]
        depths = pad_units(degrees).reshape(-1, WIDTH).max(axis=1)
        block_starts = np.concatenate([[0], np.cumsum(depths * WIDTH)])
        units = np.repeat(np.arange(len(degrees)), degrees)
        rank = np.arange(len(units)) - row_starts[units]
        return block_starts, block_starts[units // WIDTH] + rank * WIDTH + units % WIDTH

    def packed(self) -> Units:
        sources, weights, of_inputs, *per_unit = (part.numpy(force=True) for part in self[1:])
        block_starts, slots = self.slots()
        packed_sources = np.zeros(block_starts[-1], np.uint32)
        packed_weights = aligned_zeros((block_starts[-1],), weights.dtype)
        packed_sources[slots], packed_weights[slots] = sources, weights
        padded = map(pad_units, (of_inputs.T, *per_unit))
        return Units(block_starts, packed_sources, packed_weights, *padded)

    def transposed(self) -> tuple[Units, Array]:
        """``Aᵀ`` with its rows in order of length, which spares padding, and each unit's row."""
        row_starts, sources, weights = (part.numpy(force=True) for part in self[:3])
        n_units = len(row_starts) - 1
        lengths = np.bincount(sources, minlength=n_units)
        rows = lengths.argsort(kind="stable").argsort()
        order = rows[sources].argsort(kind="stable")
        targets = np.repeat(np.arange(n_units), np.diff(row_starts))
        graph = (np.append(0, np.sort(lengths).cumsum()), targets[order], weights[order])
        units = Weights._make([*map(torch.from_numpy, graph), *self[3:]]).packed()
        units.bias.fill(0)
        return units, np.append(rows, np.arange(n_units, len(units.bias))).astype(np.uint32)


def check_input(name: str, tensor: Tensor, size: int, like: Tensor, min_axes: int = 1) -> None:
    """Require the dtype and device of ``like``, and a last axis of ``size``."""
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"{name} must be a torch tensor; got {type(tensor).__name__}. Convert an array with "
            "torch.as_tensor, and pad sequences to one length."
        )
    if tensor.ndim < min_axes or tensor.shape[-1] != size:
        wanted = f"(..., {'T, ' * (min_axes - 1)}{size})"
        raise ValueError(f"{name} must have shape {wanted}; got {tuple(tensor.shape)}.")
    check_tensors(like, **{name: (tensor, *tensor.shape)})


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size, itemsize = math.prod(shape), np.dtype(dtype).itemsize
    spare = np.zeros(size + WIDTH, dtype)
    skip = -spare.ctypes.data % 64 // itemsize
    return spare[skip : skip + size].reshape(shape)


def pad_units(array: Array) -> Array:
    """Extend the last axis with zeros to whole blocks."""
    n_units = array.shape[-1]
    padded = aligned_zeros((*array.shape[:-1], n_units + -n_units % WIDTH), array.dtype)
    padded[..., :n_units] = array
    return padded
