"""Making a molecule whole where a simulation has wrapped it into its periodic box."""

from itertools import product
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from rctorch.proteins._structures import LONGEST_LINK, Site, positions_of

_NEIGHBOURING_BOXES = np.array(list(product((0, -1, 1), repeat=3)))


def whole_positions(sites: list[Site], cell: Any) -> np.ndarray:
    """The positions of ``sites``, moved by whole boxes if a face of ``cell`` cuts a bond."""
    xyz, box = positions_of(sites), np.array(cell.orth.mat.tolist()).T  # a row for each edge
    # Files without a box hold a cell of 1 Å, in which every distance would have a short image.
    if not np.diag(box).min() > 4 * LONGEST_LINK:
        return xyz
    steps = np.diff(xyz, axis=0)
    crossings = _whole_boxes(steps, box)
    chains, numbers = np.array([s.chain for s in sites]), [s.residue.seqid.num for s in sites]
    bonded = np.linalg.norm(steps - crossings, axis=1) < LONGEST_LINK
    bonded &= (chains[1:] == chains[:-1]) & np.isin(np.diff(numbers), (0, 1))
    if not crossings[bonded].any():
        return xyz
    xyz[1:] -= np.cumsum(crossings, axis=0)
    placed, *others = np.split(xyz, np.flatnonzero(~bonded) + 1)
    for piece in others:  # each goes to the image in which it comes closest to those before it
        centred = piece - _whole_boxes(piece.mean(axis=0) - placed.mean(axis=0), box)
        images = centred + (_NEIGHBOURING_BOXES @ box)[:, None]
        placed = np.r_[placed, images[KDTree(placed).query(images)[0].min(axis=1).argmin()]]
    return placed


def _whole_boxes(steps: np.ndarray, box: np.ndarray) -> np.ndarray:
    return np.round(steps @ np.linalg.inv(box)) @ box
