"""The labelled tables and the proteins of the chaotic-learning benchmarks."""

import os
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from benchmarks._report import print_header, print_row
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


def _stored(name, fewest=1):
    """Classes with under ``fewest`` rows are dropped."""
    with np.load(data_folder() / "features" / f"{name}.npz") as arrays:
        X, y = arrays["X"].astype(float), arrays["y"]
    _, classes, sizes = np.unique(y, return_inverse=True, return_counts=True)
    return X[sizes[classes] >= fewest], y[sizes[classes] >= fewest]


# The geometry and the classifier were designed on these, and never on the others.
DESIGN_TABLES = {
    "Digits": lambda: _table(load_digits()),
    "Buettner": lambda: _stored("buettner"),
    "RNA mixtures": lambda: _stored("rnamix"),
    "Cell lines": lambda: _stored("cell_lines"),
    "PBMC": lambda: _stored("pbmc68k", fewest=15),
    "PIE faces": lambda: _stored("pie"),
    "Appliances": lambda: _stored("acsf1"),
}
TEST_TABLES = {
    "COIL-20": lambda: _table(datasets.fetch_coil20()),
    "EEG": lambda: _eeg("ABCDE"),
    "Chu": lambda: _table(datasets.fetch_chu()),
    "Yale faces": lambda: _stored("yale"),
    "ISOLET": lambda: _stored("isolet"),
    "TOX-171": lambda: _stored("tox171"),
    "Newsgroups": lambda: _stored("basehock"),
}
TABLES = DESIGN_TABLES | TEST_TABLES


def load_table(name):
    """The rows in random order, since the files are sorted by class, and classes 0, 1, ..."""
    X, y = TABLES[name]()
    order = np.random.default_rng(1).permutation(len(y))
    return np.asarray(X, float)[order], np.unique(y, return_inverse=True)[1][order]


def print_scores(title, scores_of, groups=("test", "design")):
    """A row of ``scores_of(X, y)``, a dict of per cents, for each table, and their means."""
    everything = []
    for group in groups:
        rows = []
        for name in {"test": TEST_TABLES, "design": DESIGN_TABLES}[group]:
            scores = scores_of(*load_table(name))
            if not everything and not rows:
                print_header(title, *scores)
            rows.append(list(scores.values()))
            print_row(name, *(f"{score:.1f}" for score in rows[-1]))
        print_row(f"Mean of the {group} tables", *(f"{score:.1f}" for score in np.mean(rows, 0)))
        everything += rows
    if len(groups) > 1:
        print_row("Mean of all", *(f"{score:.1f}" for score in np.mean(everything, 0)))


def no_oscillator(x, y, z):
    return 0, 0, 0
