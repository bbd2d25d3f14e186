"""Approximate neighbours of many points: each looks only in the cells nearest to it."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rctorch._backend import WIDTH, in_threads, kernel, load, store
from rctorch.embedding._search import nearest_neighbors

_CELLS_PROBED = 8
_FAR = np.float32(1e15)  # where the points lie that fill up a cell's last tile


def neighbors_by_cells(points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """``nearest_neighbors(points, points, k)`` in time n^1.5, missing a few.

    The points lie on the CPU, in random order, and have lengths of about 1. The cells are those
    of two rounds of k-means on a sample, with 2 √n centres.
    """
    rough, n_cells = points.float().numpy(), round(2 * math.sqrt(len(points)))
    centers, sample = rough[:n_cells].copy(), rough[: 10 * n_cells]
    for _ in range(2):
        nearest, sums = _search(sample, centers, 1)[1][:, 0], centers.copy()
        np.add.at(sums, nearest, sample)
        centers = sums / (1 + np.bincount(nearest, minlength=n_cells)[:, None]).astype("f")
    probes = _search(rough, centers, _CELLS_PROBED)[1]
    order = np.argsort(probes[:, 0], kind="stable")  # so that queries in a row share their cells
    squares, found = _search(rough[order], rough, k, probes[:, 0], probes[order])
    places = np.argsort(order)
    distances = torch.from_numpy(np.sqrt(squares[places], dtype=float))
    indices = torch.from_numpy(found[places])
    if (short := distances[:, -1].isinf()).any():  # its cells held fewer than k points
        distances[short], indices[short] = nearest_neighbors(points[short], points, k)
    return distances, indices


def _search(queries: Any, points: Any, k: int, cells: Any = None, probes: Any = None) -> Any:
    """Squared distances to and indices of the k nearest ``points`` of each query's ``probes``.

    ``cells`` holds each point's cell. By default all are in one.
    """
    if cells is None:
        cells, probes = np.zeros(len(points), np.int64), np.zeros((len(queries), 1), np.int64)
    sizes = np.bincount(cells, minlength=probes.max() + 1)
    first_tiles, order = np.r_[0, np.cumsum(-(-sizes // WIDTH))], np.argsort(cells, kind="stable")
    gaps = WIDTH * first_tiles[:-1] - (np.cumsum(sizes) - sizes)
    members = np.full(WIDTH * first_tiles[-1], len(points))
    members[np.arange(len(points)) + np.repeat(gaps, sizes)] = order
    padded = np.vstack([points, np.full(points.shape[1], _FAR)])[members]
    tiles = np.ascontiguousarray(padded.reshape(-1, WIDTH, points.shape[1]).transpose(0, 2, 1))
    squares, found = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)

    def search_block(first: int) -> None:
        span = slice(first, first + 1024)
        _scan(queries[span], tiles, first_tiles, probes[span], squares[span], found[span])

    in_threads(search_block, range(0, len(queries), 1024))
    return np.where(squares < _FAR, squares, np.inf), members[found]


@kernel
def _scan(queries: Any, tiles: Any, first_tiles: Any, probes: Any, best: Any, found: Any) -> None:
    k, n_columns = best.shape[1], tiles.shape[1]
    squares = np.empty(WIDTH * np.diff(first_tiles).max(), np.float32)
    near = np.empty(len(squares), np.int64)
    for i in range(len(queries)):
        best[i], found[i] = _FAR, 0
        for cell in probes[i]:
            first, last, n_near, bound = first_tiles[cell], first_tiles[cell + 1], 0, best[i, k - 1]
            for tile in range(first, last):
                gap = load(tiles, tile * n_columns * WIDTH) - queries[i, 0]
                square = gap * gap
                for column in range(1, n_columns):
                    gap = load(tiles, (tile * n_columns + column) * WIDTH) - queries[i, column]
                    square = square + gap * gap
                store(squares, (tile - first) * WIDTH, square)
            for j in range((last - first) * WIDTH):  # with no branch to mispredict
                near[n_near] = j
                n_near += squares[j] < bound
            for j in near[:n_near]:
                if squares[j] < best[i, k - 1]:
                    place = k - 1
                    while place and best[i, place - 1] > squares[j]:
                        best[i, place], found[i, place] = best[i, place - 1], found[i, place - 1]
                        place -= 1
                    best[i, place], found[i, place] = squares[j], first * WIDTH + j
