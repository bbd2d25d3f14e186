"""The labelled tables and the proteins of the chaotic-learning benchmarks."""

import os
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

from rctorch import datasets
from rctorch.embedding import log_spectra
from rctorch.proteins import read_calpha


def data_folder():
    """Some benchmark files cannot be downloaded; docs/datasets.md says where they come from."""
    if not os.environ.get("RCTORCH_DATA"):
        raise SystemExit("Set RCTORCH_DATA to the folder that docs/datasets.md describes.")
    return Path(os.environ["RCTORCH_DATA"])


def benchmark_proteins():
    """The 364 proteins of Opron, Xia and Wei, by file name."""
    paths = sorted((data_folder() / "proteins" / "bfactor364").glob("*.pdb"))
    if not paths:
        raise SystemExit("RCTORCH_DATA has no proteins/bfactor364; see docs/datasets.md.")
    return {path.stem: read_calpha(path) for path in paths}


def _table(bunch):
    return bunch.data, bunch.target


def _eeg(sets):
    eeg = datasets.fetch_bonn_eeg(sets)
    return log_spectra(eeg.data), eeg.target


def _cells(name):
    """Types with under 15 cells are dropped."""
    with np.load(data_folder() / "features" / f"{name}.npz") as arrays:
        X, y = arrays["X"].astype(float), arrays["y"]
    _, types, sizes = np.unique(y, return_inverse=True, return_counts=True)
    return X[sizes[types] >= 15], types[sizes[types] >= 15]


TABLES = {
    "Digits": lambda: _table(load_digits()),
    "COIL-20": lambda: _table(datasets.fetch_coil20()),
    "EEG B, D, E": lambda: _eeg("BDE"),
    "EEG, five sets": lambda: _eeg("ABCDE"),
    "Chu": lambda: _table(datasets.fetch_chu()),
    "PBMC": lambda: _cells("pbmc68k"),
    "Buettner": lambda: _cells("buettner"),
}
# Columns in different units, left as they come.
MIXED_TABLES = {
    "Wine": lambda: _table(load_wine()),
    "Breast cancer": lambda: _table(load_breast_cancer()),
}
