"""Persistent Laplacians against their definition, closed forms, gudhi and petls."""

from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.spatial.transform import Rotation

from rctorch.topology import RipsFiltration, _complex, _spectra

gudhi = pytest.importorskip("gudhi")

SEEDS, SIZES = st.integers(0, 9999), st.integers(1, 26)
SCALES = st.lists(st.floats(0, 1.5), min_size=2, max_size=2).map(sorted)


def sphere(n, seed):
    points = np.random.default_rng(seed).normal(size=(n, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def polygon(n):
    angles = 2 * np.pi * np.arange(n) / n
    return np.c_[np.cos(angles), np.sin(angles)]


@given(SEEDS, SIZES, SCALES)
def test_laplacians_and_spectra_follow_the_definition(seed, n, scales):
    (a, b), rips = scales, RipsFiltration(sphere(n, seed), 2, 1.5)
    for dim in range(3):
        later, down = rips.boundary(dim + 1, b).toarray(), rips.boundary(dim, a).toarray()
        assert not (rips.boundary(dim, b) @ later).any()
        old, new = np.split(later, [down.shape[1]])
        up = old @ scipy.linalg.null_space(new)
        expected = up @ up.T + down.T @ down
        np.testing.assert_allclose(rips.laplacian(dim, a, b), expected, atol=1e-9)
        np.testing.assert_allclose(
            rips.spectrum(dim, a, b), np.linalg.eigvalsh(expected), atol=1e-9
        )
        nonzero = [value for value in np.linalg.eigvalsh(expected) if value > 1e-9]
        assert rips.betti(dim, a, b) == len(expected) - len(nonzero)
        smallest = min(nonzero, default=np.nan)
        np.testing.assert_allclose(rips.smallest_eigenvalue(dim, a, b), smallest, rtol=1e-7)


@pytest.mark.parametrize("persistence", [0, 0.15])
@pytest.mark.parametrize("cloud", ["sphere", "lattice"])
def test_curves_agree_with_whole_spectra(cloud, persistence):
    lattice = 0.3 * np.argwhere(np.ones((4, 4, 3)))  # many ties, and repeated eigenvalues
    rips = RipsFiltration(sphere(120, 1) if cloud == "sphere" else lattice, 2, 0.6)
    scales = np.linspace(0.1, 0.45, 8)
    for dim in range(3):
        spectra = [rips.spectrum(dim, a, a + persistence) for a in scales]
        betti, smallest = rips.curves(dim, scales, persistence)
        assert betti.tolist() == [np.sum(values == 0) for values in spectra]
        expected = [min(values[values > 0], default=np.nan) for values in spectra]
        np.testing.assert_allclose(smallest, expected, rtol=1e-7)


def test_curves_need_no_dense_matrix_and_tell_a_tiny_eigenvalue_from_zero(monkeypatch):
    monkeypatch.setattr(_spectra, "_products", lambda *_: pytest.fail("a dense matrix was built"))
    n = 12_000
    side = 1.001 * 2 * np.sin(np.pi / n)
    betti, smallest = RipsFiltration(polygon(n), 1, side).curves(0, [side / 2, side])
    assert betti.tolist() == [n, 1]
    np.testing.assert_allclose(smallest, [np.nan, 4 * np.sin(np.pi / n) ** 2], rtol=1e-6)


def test_distances_with_rounding_give_the_complex_of_exact_ones():
    points = sphere(40, 0)
    chords, single = cdist(points, points), torch.tensor(points).float()
    for rounded, exact in [
        (1 - points @ points.T, chords**2 / 2),
        (cdist(points, points, "cosine"), chords**2 / 2),
        (1 - np.corrcoef(points), squareform(pdist(points, "correlation"))),
        (torch.cdist(single, single), chords),
    ]:
        found, expected = (
            RipsFiltration(d, 0, 0.6, metric="precomputed") for d in (rounded, exact)
        )
        np.testing.assert_allclose(found.laplacian(0, 0.6), expected.laplacian(0, 0.6))


@pytest.mark.parametrize("seed", range(4))
def test_betti_numbers_are_gudhis(seed):
    points = sphere(50, seed)
    tree = gudhi.RipsComplex(points=points, max_edge_length=1.2).create_simplex_tree(3)
    tree.compute_persistence(persistence_dim_max=True)
    rips, seen = RipsFiltration(points, 2, 1.2), np.zeros(3)
    for a, b in [(0, 0.3), (0.3, 0.3), (0.5, 0.6), (0.6, 0.9), (0.9, 1.0), (1.15, 1.2)]:
        found = [rips.betti(dim, a, b) for dim in range(3)]
        assert found == [*tree.persistent_betti_numbers(a, b), 0, 0][:3]
        seen += found
    assert seen[:2].all()


@pytest.mark.parametrize("seed", range(3))
def test_spectra_are_those_of_petls(seed):
    """The file holds points on a sphere, and what petls 1.0.1 gave for them, sorted.

    That is ``petls.Rips(points=points, max_dim=3, threshold=1.0).spectra(dim, a, b)``.
    """
    theirs = dict(np.load(Path(__file__).with_name("petls_spectra.npz")))
    rips = RipsFiltration(theirs["points"][seed], 2, 1)
    for dim in range(3):
        for a, b in [(0.7, 0.7), (0.7, 0.9)]:
            expected = theirs[f"{seed} {dim} {a} {b}"]
            np.testing.assert_allclose(rips.spectrum(dim, a, b), expected, atol=2e-3)  # float32


def test_closed_forms():
    rips, side = RipsFiltration(polygon(16), 1, 2), 2 * np.sin(np.pi / 16)
    cycle = np.sort(2 - 2 * np.cos(2 * np.pi * np.arange(16) / 16))
    np.testing.assert_allclose(rips.spectrum(0, side), cycle, atol=1e-12)
    np.testing.assert_allclose(rips.spectrum(1, side), cycle, atol=1e-12)
    np.testing.assert_allclose(rips.spectrum(1, 2), 16)  # the full simplex
    betti, smallest = rips.curves(0, [0, side, 2])
    assert betti.tolist() == [16, 1, 1]
    np.testing.assert_allclose(smallest, [np.nan, cycle[1], 16])
    assert rips.curves(1, [side, 1], persistence=1)[0].tolist() == [1, 0]
    octahedron = RipsFiltration(np.vstack([np.eye(3), -np.eye(3)]), 2)
    assert [octahedron.betti(dim, 1.5) for dim in range(3)] == [1, 0, 1]
    assert octahedron.betti(2, 1.5, 2) == 0


@given(SEEDS, SIZES)
def test_order_pose_and_storage_do_not_matter(seed, n):
    points = sphere(n, seed)
    expected = RipsFiltration(points, 1, 1.2).spectrum(1, 0.9, 1.2)
    moved = Rotation.random(rng=seed).apply(points[::-1]) + 1e3
    for rips in [
        RipsFiltration(moved, 1, 1.2),
        RipsFiltration(torch.tensor(points, requires_grad=True), 1, 1.2),
        RipsFiltration(cdist(points, points), 1, 1.2, metric="precomputed"),
    ]:
        np.testing.assert_allclose(rips.spectrum(1, 0.9, 1.2), expected, atol=1e-9)


def test_duplicate_points_are_joined_from_the_start():
    assert RipsFiltration([[0], [0], [5]], 0).betti(0, 0) == 2


@pytest.mark.parametrize(("n", "max_dim"), [(1300, 1), (200, 2), (50_000, 0)])
def test_an_oversize_complex_is_refused_before_it_is_built(n, max_dim, monkeypatch):
    monkeypatch.setattr(_complex, "import_extra", lambda *_: pytest.fail("gudhi was called"))
    with pytest.raises(MemoryError, match=r"about [\d,]+ simplices.*Lower max_scale"):
        RipsFiltration(sphere(n, 0), max_dim)


def test_the_size_limit_is_close_to_the_true_size():
    points = sphere(120, 0)
    rips = RipsFiltration(points, 2, 0.9)
    size = sum(len(rips.simplices(dim, 0.9)) for dim in range(4))
    RipsFiltration(points, 2, 0.9, max_simplices=int(1.3 * size))
    with pytest.raises(MemoryError):
        RipsFiltration(points, 2, 0.9, max_simplices=int(0.7 * size))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RipsFiltration([[0, np.nan]]), "NaN"),
        (lambda: RipsFiltration(polygon(4), max_dim=-1), "max_dim"),
        (lambda: RipsFiltration(abs(polygon(4)), metric="precomputed"), "square matrix"),
        (lambda: RipsFiltration(polygon(4), 1, 1).spectrum(2, 1), "max_dim=1"),
        (lambda: RipsFiltration(polygon(4), 1, 1).spectrum(1, 1, 0.5), "a <= b"),
        (lambda: RipsFiltration(polygon(4), 1, 1).curves(1, [1], 0.5), "larger max_scale"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
