"""The separated noise, drawn again where the slow model is in a like situation."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import (
    Array,
    Floats,
    Integers,
    Stateful,
    as_array,
    check_indices,
    check_tensors,
    pick,
)
from rctorch._checks import check_number
from rctorch.reservoir._formulas import child_node

_DEEPEST = 12
_TABLE_ROWS = 2**18


class Table(NamedTuple):
    """A full binary tree, stored level by level, whose leaves are ranges of ``residuals``."""

    split_keys: Tensor
    thresholds: Tensor
    leaf_starts: Tensor
    leaf_sizes: Tensor
    residuals: Tensor

    def draw(self, keys: Tensor, words: Tensor) -> Tensor:
        node, n_splits = torch.zeros_like(words), len(self.thresholds)
        for _ in range(n_splits.bit_length()):
            key = keys.gather(1, self.split_keys[node, None])[:, 0]
            node = child_node(node, key, self.thresholds[node])
        leaf = node - n_splits
        rows = self.leaf_starts[leaf] + pick(words, self.leaf_sizes[leaf])
        return self.residuals[rows.clamp(max=len(self.residuals) - 1)]

    def check(self, like: Tensor, n_columns: int, with_values: bool) -> None:
        n_splits, n_rows = self.thresholds.numel(), self.residuals.shape[:1].numel()
        rows = {"noise.residuals": (self.residuals, n_rows, n_columns)}
        check_tensors(like, thresholds=(self.thresholds, n_splits), **rows)
        check_tensors(
            like,
            torch.int64,
            split_keys=(self.split_keys, n_splits),
            leaf_starts=(self.leaf_starts, n_splits + 1),
            leaf_sizes=(self.leaf_sizes, n_splits + 1),
        )
        if not with_values:
            return
        keys, starts, sizes = (self[i].numpy(force=True) for i in (0, 2, 3))
        check_indices("split_keys", keys, 2 * n_columns)
        check_indices("leaf_starts", starts, n_rows + 1)
        if n_splits & (n_splits + 1) or ((sizes < 0) | (sizes > n_rows - starts)).any():
            raise ValueError("The noise's leaves do not fit its residuals. Build the noise again.")
        if not n_rows:
            raise ValueError("noise.residuals must hold at least one row.")

    def packed(self) -> "Table":
        """With NumPy arrays, for the compiled loop."""
        keys, thresholds, starts, *rest = map(as_array, self)
        # An empty leaf may start past the last row. Only a key that is not finite can reach it.
        return Table._make([keys, thresholds, np.minimum(starts, len(self.residuals) - 1), *rest])


class ResidualNoise(Stateful):
    """Noise that draws recorded residuals again, each where the model is in a like situation.

    A residual is what a one-step prediction missed, ``η[t] = u[t] - ũ[t]``. Rows are drawn whole,
    so the correlation between columns is kept. They are sorted into the leaves of a binary tree
    by their ``keys``, and a draw comes from the leaf into which its own key falls.

    Parameters
    ----------
    residuals : tensor of shape (T, d)
    keys : tensor of shape (T, d) or (T, 2 d), optional
        For each residual, the value that was predicted, and optionally the predicted increment.
        Rows are split at the median of their widest key, again and again. Without keys the noise
        is pooled, as in the paper.
    leaf_size : int
        Leaves hold between this many rows and twice as many, or more where keys tie or where
        there would be over 4,096 leaves.
    key_weights : tensor with one value per key, optional
        Multiplies each key's spread when the widest is chosen.

    References
    ----------
    Lin, Lu, Di and Tang (2024), Learning noise-induced transitions by multi-scaling reservoir
    computing, doi:10.1038/s41467-024-50905-w, Eq. 7.

    Examples
    --------
    >>> import torch
    >>> from rctorch import ResidualNoise
    >>> keys = torch.linspace(-1, 1, 400)[:, None]
    >>> noise = ResidualNoise(residuals=keys.sign(), keys=keys)
    >>> noise(torch.tensor([[-0.5], [0.5]]), words=torch.tensor([17, 4]))
    tensor([[-1.],
            [ 1.]])
    """

    resizable = (*Table._fields, "order")
    optional = ("order",)
    split_keys: Tensor
    thresholds: Tensor
    leaf_starts: Tensor
    leaf_sizes: Tensor
    residuals: Tensor
    order: Tensor | None  # where each row stood in the constructor's residuals

    def __init__(
        self,
        residuals: Tensor,
        keys: Tensor | None = None,
        leaf_size: int = 100,
        key_weights: Tensor | None = None,
    ) -> None:
        super().__init__()
        check_number("leaf_size", leaf_size, 1, integer=True)
        if residuals.ndim != 2 or not residuals.numel():
            raise ValueError(f"residuals must have shape (T, d); got {tuple(residuals.shape)}.")
        n_rows, n_columns = residuals.shape
        if keys is not None and keys.shape not in ((n_rows, n_columns), (n_rows, 2 * n_columns)):
            raise ValueError(
                f"keys must have shape {(n_rows, n_columns)} or {(n_rows, 2 * n_columns)}; "
                f"got {tuple(keys.shape)}."
            )
        rows = residuals.numpy(force=True)
        depth = 0 if keys is None else max(0, (n_rows // leaf_size).bit_length() - 1)
        depth = min(depth, _DEEPEST)
        columns = np.ascontiguousarray((rows if keys is None else keys.numpy(force=True)).T)
        weights = np.ones(len(columns)) if key_weights is None else key_weights.numpy(force=True)
        split_keys, thresholds, order, sizes = _grow_tree(columns, weights, depth)
        # Sorted leaves make a draw a quantile, so that like models with one seed give like paths.
        order = _sort_within(order, sizes, _ranks(rows[:, 0]))
        starts = np.cumsum(sizes) - sizes
        parts = (split_keys, thresholds.astype(rows.dtype), starts, sizes, rows[order])
        for name, part in zip(self.resizable, (*parts, order.astype(np.int32)), strict=True):
            self.register_buffer(name, torch.from_numpy(part).to(residuals.device))

    def _known_order(self) -> Array:
        if self.order is None or len(self.order) != len(self.residuals):
            raise ValueError(
                "This noise no longer knows the order of its residuals, as it was reweighted, "
                "resampled or saved without it. Use the ResidualNoise that it was made from."
            )
        return self.order.numpy(force=True)

    def extra_repr(self) -> str:
        return f"n_rows={len(self.residuals)}, n_leaves={len(self.leaf_sizes)}"

    def forward(self, keys: Tensor, words: Tensor) -> Tensor:
        """Draw one residual for each row of ``keys``.

        Parameters
        ----------
        keys : tensor of shape (B, d) or (B, 2 d)
        words : int64 tensor of shape (B,)
            Random integers, whose low 31 bits choose the row within a leaf.

        Returns
        -------
        tensor of shape (B, d)
        """
        return self._table().draw(keys, words)

    def _table(self) -> Table:
        return Table(*[getattr(self, name) for name in Table._fields])

    def _check_state(self) -> None:
        self._table().check(self.residuals, self.residuals.shape[-1], not self.residuals.is_meta)

    def given_residuals(self) -> Floats:
        """The residuals in the order in which the constructor was given them."""
        return self.residuals.numpy(force=True)[self._known_order().argsort()]

    def reweighted(self, weights: Floats) -> "ResidualNoise":
        """Noise that draws the rows given to the constructor in proportion to ``weights``.

        Each leaf is resampled at evenly spaced quantiles, so a draw stays one table look-up.
        """
        starts, sizes = (part.numpy(force=True) for part in (self.leaf_starts, self.leaf_sizes))
        factor = int(np.clip(_TABLE_ROWS // len(weights), 1, 4))
        cumulative = np.append(0.0, np.cumsum(weights[self._known_order()]))
        leaf = np.repeat(np.arange(len(sizes)), factor * sizes)
        # The offsets differ between leaves, so that rounding favours no tail.
        rank = np.arange(len(leaf)) - factor * starts[leaf] + (0.5 + 0.618034 * leaf) % 1
        below, mass = cumulative[starts], cumulative[starts + sizes] - cumulative[starts]
        levels = below[leaf] + mass[leaf] * rank / (factor * sizes[leaf])
        rows = np.searchsorted(cumulative, levels, side="right").clip(1, len(weights)) - 1
        return self._with_table(rows, factor * sizes)

    def resampled(self, n_rows: int, rng: np.random.Generator) -> "ResidualNoise":
        """A bootstrap copy: the noise that another ``n_rows`` residuals might have given."""
        starts, sizes = (part.numpy(force=True) for part in (self.leaf_starts, self.leaf_sizes))
        new_sizes = np.ceil(sizes * (n_rows / len(self.residuals))).astype(np.int64)
        rows = np.repeat(starts, new_sizes) + rng.integers(np.repeat(sizes, new_sizes))
        return self._with_table(np.sort(rows), new_sizes)

    def _with_table(self, rows: Integers, sizes: Integers) -> "ResidualNoise":
        tables = {
            "leaf_starts": self.leaf_starts.new_tensor(np.cumsum(sizes) - sizes),
            "leaf_sizes": self.leaf_sizes.new_tensor(sizes),
            "residuals": self.residuals[rows],
        }
        return self.from_buffers(
            {"split_keys": self.split_keys, "thresholds": self.thresholds} | tables
        )

    def packed(self) -> Table:
        """The arrays as the fused loop reads them."""
        return self._table().packed()


def _ranks(values: np.ndarray) -> Integers:
    ranks = np.empty(len(values), np.int64)
    ranks[values.argsort()] = np.arange(len(values))
    return ranks


def _sort_within(order: np.ndarray, sizes: np.ndarray, ranks: np.ndarray) -> Integers:
    """Reorder the rows of each node, which lie side by side in ``order``, by their ranks."""
    nodes = np.repeat(np.arange(len(sizes)), sizes)
    return order[(nodes * len(order) + ranks[order]).argsort()]


def _grow_tree(keys: np.ndarray, weights: np.ndarray, depth: int) -> tuple[np.ndarray, ...]:
    """A full binary tree over ``keys`` ``(k, T)``, level by level.

    Returns each split's key and threshold, the rows in the order of the leaves, and leaf sizes.
    """
    n_rows = keys.shape[1]
    order, sizes = np.arange(n_rows), np.array([n_rows])
    split_keys, thresholds = np.zeros(2**depth - 1, np.int64), np.full(2**depth - 1, np.inf)
    for level in range(depth):
        first_node, starts = 2**level - 1, np.cumsum(sizes) - sizes
        filled = np.flatnonzero(sizes)
        sorted_keys = keys[:, order].astype(np.float64)
        sums, squares = (np.add.reduceat(sorted_keys**p, starts[filled], axis=1) for p in (1, 2))
        widest = ((squares - sums**2 / sizes[filled]) * weights[:, None] ** 2).argmax(axis=0)
        left = sizes.copy()
        for node, key in zip(filled.tolist(), widest.tolist(), strict=True):
            rows = slice(starts[node], starts[node] + sizes[node])
            values = sorted_keys[key, rows]
            threshold = _middle_gap(np.sort(values))
            goes_left = values <= threshold
            order[rows] = np.concatenate([order[rows][goes_left], order[rows][~goes_left]])
            left[node] = np.count_nonzero(goes_left)
            split_keys[first_node + node], thresholds[first_node + node] = key, threshold
        sizes = np.stack([left, sizes - left], axis=1).ravel()
    return split_keys, thresholds, order, sizes


def _middle_gap(ascending: np.ndarray) -> float:
    """A threshold near the median that keeps tied values, as quantised data gives, together."""
    middle = len(ascending) // 2
    tie = 1e-6 * max(abs(ascending[0]), abs(ascending[-1]))  # rounding in float32
    if middle and ascending[middle] - ascending[middle - 1] > tie:
        return (ascending[middle - 1] + ascending[middle]) / 2
    gaps = np.flatnonzero(np.diff(ascending) > tie)
    if not len(gaps):
        return np.inf
    at = gaps[np.abs(gaps + 1 - middle).argmin()]
    return (ascending[at] + ascending[at + 1]) / 2
