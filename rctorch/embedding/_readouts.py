"""Classifiers for when labels are many. Each also scores its training rows as if unseen."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from scipy.linalg.lapack import dpstrf
from torch import Tensor

from rctorch._backend import Stateful, to_host
from rctorch.embedding._rows import HeldRows
from rctorch.embedding._search import distance_blocks
from rctorch.reservoir import ridge_left_out

_MOST_CENTERS = 2048
_RIDGES = np.logspace(-2, 3, 8)
_N_TREES = 200


class KernelReadout(Stateful):
    """Ridge regressions of the classes on linear or Gaussian similarities to some training rows.

    Each takes the ridge with the least leave-one-out error.
    """

    plain = ("shapes",)
    resizable = ("mean_squares", "coefficients")
    centers: HeldRows
    mean_squares: Tensor  # each centre's mean squared distance to the others
    coefficients: Tensor  # (shapes, centres, classes)

    def __init__(self, shapes: tuple[str, ...]) -> None:
        super().__init__()
        self.shapes = shapes

    def fit(self, points: Tensor, targets: Tensor) -> Tensor:
        """Returns the leave-one-out scores, ``(shapes, rows, classes)``."""
        chosen = torch.linspace(0, len(points) - 1, min(len(points), _MOST_CENTERS)).long()
        centers = points.index_select(0, chosen.to(points.device))
        self.centers = HeldRows(centers.coalesce() if points.is_sparse else centers)
        self.centers.to(targets.device)
        squares, chosen = torch.cat(list(self._squares(points))), chosen.to(targets.device)
        self.register_buffer("mean_squares", squares[chosen].mean(0))
        fits = [_regress(self._similar(squares, shape), chosen, targets) for shape in self.shapes]
        coefficients, held_out = map(torch.stack, zip(*fits, strict=True))
        self.register_buffer("coefficients", coefficients)
        return held_out

    def forward(self, points: Tensor) -> Tensor:
        """The scores, ``(shapes, rows, classes)``."""
        blocks = [
            torch.stack([self._similar(squares, shape) for shape in self.shapes])
            @ self.coefficients
            for squares in self._squares(points)
        ]
        return torch.cat(blocks, dim=1)

    def _squares(self, points: Tensor) -> Any:
        device = self.centers.values.device
        return (block.square().to(device) for block in distance_blocks(points, self.centers()))

    def _similar(self, squares: Tensor, shape: str) -> Tensor:
        """About 2 on the diagonal, of which 1 stands for an intercept."""
        typical = self.mean_squares.mean().clamp(min=1e-300)
        if shape == "gaussian":
            return 1 + (-2 * squares / typical).exp()
        return (squares.mean(1, keepdim=True) + self.mean_squares - squares) / typical


def _regress(similar: Tensor, centers: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Kernel ridge regression in the span of the ``centers``, and its leave-one-out predictions."""
    # With few columns a few centres span all the rest, and the eigenproblems shrink with them.
    gram = to_host(similar[centers])
    _, pivots, rank, _ = dpstrf(gram, tol=1e-9 * gram.diagonal().max())
    kept = torch.from_numpy(np.sort(pivots[:rank] - 1).astype(np.int64)).to(similar.device)
    if not 0 < rank < 0.75 * len(centers):
        return _regress_on(similar, centers, targets)
    solution, held_out = _regress_on(similar[:, kept], centers[kept.to(centers.device)], targets)
    everywhere = solution.new_zeros(len(centers), solution.shape[1])
    return everywhere.index_copy(0, kept, solution), held_out


def _regress_on(similar: Tensor, centers: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(similar[centers])
    real = values > 1e-9 * values[-1]
    basis = vectors[:, real] / values[real].sqrt()
    design = similar @ basis
    if len(centers) < len(similar):  # otherwise its columns are orthogonal already
        rotation = torch.linalg.eigh(design.T @ design).eigenvectors
        basis, design = basis @ rotation, design @ rotation
    solution, held_out = ridge_left_out(design, targets, _RIDGES)
    return basis @ solution, held_out


class ForestReadout(Stateful):
    """scikit-learn's extremely randomised trees, as arrays, so that saving them needs no code."""

    plain = ("n_classes", "depth")
    resizable = ("roots", "branches", "columns", "thresholds")
    roots: Tensor
    branches: Tensor  # (nodes, 2): the next nodes; a leaf holds minus one minus its class
    columns: Tensor
    thresholds: Tensor

    def fit(self, rows: Any, targets: Tensor, seed: int) -> Tensor:
        """Returns the votes of the trees that did not see each row, ``(rows, classes)``."""
        from sklearn.ensemble import ExtraTreesClassifier  # a slow import

        forest = ExtraTreesClassifier(
            _N_TREES, bootstrap=True, n_jobs=torch.get_num_threads(), random_state=seed % 2**32
        )
        if scipy.sparse.issparse(rows):  # the trees take only 32-bit indices
            rows = scipy.sparse.csr_matrix((rows.data, rows.indices, rows.indptr), rows.shape)
        forest.fit(rows, to_host(targets.argmax(1)))
        trees = [estimator.tree_ for estimator in forest.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        verdicts = [forest.classes_[tree.value[:, 0].argmax(1)] for tree in trees]
        branches = [
            np.where(
                tree.feature < 0,
                -1 - verdict,
                root + np.array([tree.children_left, tree.children_right]),
            ).T
            for tree, root, verdict in zip(trees, roots, verdicts, strict=True)
        ]
        self.n_classes, self.depth = targets.shape[1], max(tree.max_depth for tree in trees)
        for name, array in {
            "roots": roots,
            "branches": np.vstack(branches).astype(np.int32),
            "columns": np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),
            "thresholds": np.concatenate([tree.threshold for tree in trees]),
        }.items():
            self.register_buffer(name, torch.from_numpy(array).to(targets.device))
        votes, leaves = np.zeros(targets.shape), forest.apply(rows).T
        for verdict, leaf, seen in zip(verdicts, leaves, forest.estimators_samples_, strict=True):
            unseen = np.flatnonzero(np.bincount(seen, minlength=len(leaf)) == 0)
            votes[unseen, verdict[leaf[unseen]]] += 1
        return torch.from_numpy(votes / votes.sum(1, keepdims=True).clip(1)).to(targets)

    def forward(self, rows: Any) -> Tensor:
        """The share of the trees that vote for each class, ``(rows, classes)``."""
        size = max(1, min(512, 2**22 // rows.shape[1]))
        blocks = (rows[first : first + size] for first in range(0, rows.shape[0], size))
        dense = (block.toarray() if scipy.sparse.issparse(block) else block for block in blocks)
        return torch.cat(
            [self._vote(torch.tensor(block, device=self.roots.device)) for block in dense]
        )

    def _vote(self, block: Tensor) -> Tensor:
        nodes = self.roots.expand(len(block), -1)
        for _ in range(self.depth + 1):
            at = nodes.clamp(min=0)
            right = block.gather(1, self.columns.take(at).long()) > self.thresholds.take(at)
            nodes = torch.where(nodes < 0, nodes, self.branches.take(2 * at + right))
            if nodes.max() < 0:
                break
        votes = torch.zeros((len(block), self.n_classes), dtype=torch.int64, device=block.device)
        return votes.scatter_add(1, -1 - nodes, torch.ones_like(nodes)).double() / len(self.roots)
