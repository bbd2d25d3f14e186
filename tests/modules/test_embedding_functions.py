import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.sparse.csgraph import laplacian as scipy_laplacian
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from rctorch import embedding
from rctorch.embedding._space import Space


def cloud(n, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(n, columns))


@pytest.mark.parametrize(("n", "columns"), [(50, 3), (1500, 3), (1501, 20)])
@pytest.mark.parametrize("awkward", ["nothing", "offset", "tight clusters", "outlier"])
def test_nearest_neighbors_are_exact(n, columns, awkward, device):
    points = cloud(n, columns)
    points += 1e7 * (awkward == "offset")
    points[::2] += 1e4 * (awkward == "tight clusters")
    points[0] *= 1e25 if awkward == "outlier" else 1
    expected = cdist(points[:100], points)
    on_device = torch.tensor(points, device=device)
    distances, indices = embedding.nearest_neighbors(on_device[:100], on_device, 7)
    np.testing.assert_allclose(distances.cpu(), np.sort(expected)[:, :7], atol=1e-7)
    assert np.array_equal(indices.cpu()[1:], np.argsort(expected)[1:, :7])


@pytest.mark.parametrize(("n", "columns", "radius"), [(40, 3, 1), (9000, 3, 0.3), (300, 20, 5)])
def test_pairs_within_a_radius(n, columns, radius, device):
    points = torch.tensor(cloud(n, columns), device=device)
    distances = cdist(points[:70].cpu(), points.cpu())
    pairs = embedding.pairs_within(points[:70], points, radius).to_scipy()
    assert pairs.nnz == (distances <= radius).sum()
    np.testing.assert_allclose(pairs.toarray(), distances * (distances <= radius), atol=1e-6)


def test_neighbor_graphs_leave_out_the_point_itself_and_end_at_the_next_neighbor(device):
    points = torch.tensor([[0.0], [1], [3], [7], [15]], device=device)
    (graph,) = embedding.neighbor_filtration(
        *embedding.nearest_neighbors(points, points, 5), 5, [2]
    )
    expected = [0, np.exp(-1 / 7) - np.exp(-1), np.exp(-3 / 7) - np.exp(-1), 0, 0]
    np.testing.assert_allclose(graph.to_scipy().toarray()[0], expected)
    assert embedding.normalize_rows(graph).row_sums().cpu() == pytest.approx(1, abs=1e-3)


def test_radius_graphs_have_biweights(device):
    points = torch.tensor([[0.0], [1], [3]], device=device)
    small, large = embedding.radius_filtration(embedding.pairs_within(points, points, 4), [2, 4])
    np.testing.assert_allclose(small.to_scipy().toarray()[0], [1, 9 / 16, 0])
    np.testing.assert_allclose(large.to_scipy().toarray()[0], [1, (15 / 16) ** 2, (7 / 16) ** 2])


def test_equal_width_levels_shrink_to_nothing(device):
    weights = torch.tensor([[9, 1.0, 0.5], [1.0, 9, 0.0], [0.5, 0.0, 9]], device=device)
    levels = embedding.equal_width_filtration(weights, 4)
    assert [len(level.values) for level in levels] == [4, 2, 2, 0]
    expected = scipy_laplacian(np.array([[0, 1, 1], [1, 0, 0], [1, 0, 0]]))
    assert np.array_equal(embedding.laplacian(levels[0]).toarray(), expected)


@pytest.mark.parametrize("columns", [20, 400])
def test_coordinates_are_half_whitened_principal_components_on_a_sphere(columns, device):
    X = cloud(200, columns) * np.r_[0.7 ** np.arange(5), np.full(columns - 5, 1e-4)]
    settings = embedding.Settings(n_components=5, balance_columns=False)
    placed, left_out = Space(device).fit(X, settings)
    pca = PCA(5, svd_solver="full").fit(X)
    scores = pca.transform(X)
    gains = np.sqrt(scores[:, 0].std() / scores.std(axis=0))
    length = np.sqrt((scores * gains).var(axis=0).sum())
    # Projecting from the sphere's centre gives back the rows, lengths and all.
    lifted = placed.coordinates.cpu().numpy()
    found = 0.7 * lifted[:, :5] / (lifted[:, 5:] + 0.7)
    np.testing.assert_allclose(np.abs(found), np.abs(scores * gains / length), atol=1e-4)
    missed = np.square((X - pca.inverse_transform(scores)) / length).sum(axis=1)
    np.testing.assert_allclose(left_out.cpu(), missed, rtol=1e-3)


def test_log_spectra_take_tensors_and_signals_of_different_lengths():
    long, short = cloud(1, 900), cloud(1, 600)
    found = embedding.log_spectra([torch.tensor(long[0], requires_grad=True), short[0]])
    np.testing.assert_allclose(found, np.vstack([embedding.log_spectra(s) for s in (long, short)]))
    with pytest.raises(ValueError, match="same channels"):
        embedding.log_spectra([cloud(2, 600), cloud(3, 600)])


def test_rs_scores_by_hand():
    residue, similarity = embedding.rs_scores([[0], [1], [4]], ["a", "a", "b"])
    np.testing.assert_allclose(residue, [4 / 7, 3 / 7, 1])
    np.testing.assert_allclose(similarity, [7 / 8, 7 / 8, 1])
    with pytest.raises(ValueError, match="only one"):
        embedding.rs_scores([[0], [1]], [1, 1])


def test_log_spectra_peak_at_the_frequency_whatever_the_phase():
    signals = np.sin(2 * np.pi * np.arange(1024) / 8 + np.array([[0], [1]]))
    spectra = embedding.log_spectra(signals, segment=64)
    assert spectra.argmax(axis=1).tolist() == [8, 8]
    np.testing.assert_allclose(spectra[0], spectra[1], atol=1e-6)
    assert embedding.log_spectra(signals[None], segment=64).shape == (1, 66)
    with pytest.raises(ValueError, match="Signal 1 is flat"):
        embedding.log_spectra(signals * [[1], [0]])


@pytest.mark.parametrize("cut", ["autocast", "high", "medium"])
def test_the_search_stays_exact_where_products_are_cut_short(cut, monkeypatch, request):
    points, multiply = cloud(600, 20), torch.mm

    def rounding(first, second, **options):  # as a card does, to ten bits of mantissa
        if first.dtype == torch.float32 and cut != "autocast":
            first, second = (
                ((t.view(torch.int32) >> 13) << 13).view(t.dtype) for t in (first, second)
            )
        return multiply(first, second, **options)

    monkeypatch.setattr(torch, "mm", rounding)
    if cut != "autocast":
        request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
        torch.set_float32_matmul_precision(cut)
    with torch.autocast("cpu", enabled=cut == "autocast"):
        indices = embedding.nearest_neighbors(points, points, 48)[1]
    assert np.array_equal(indices, np.argsort(cdist(points, points))[:, :48])


def test_the_search_gathers_wide_rows_in_small_blocks():
    points = torch.tensor(cloud(200, 4000))
    with torch.profiler.profile(profile_memory=True) as profile:
        embedding.nearest_neighbors(points, points, 48)
    largest = max(event.cpu_memory_usage for event in profile.events() if not event.cpu_children)
    assert 0 < largest < 4 * points.nbytes  # all candidates at once are 48 times the points


@pytest.mark.parametrize(
    "options",
    [{}, {"oscillator": "rossler", "filtration": "radius", "n_components": None, "n_steps": 3}],
)
@pytest.mark.parametrize("sparse", [False, True])
def test_a_state_dict_is_the_whole_embedding(options, sparse):
    rows = scipy.sparse.csr_array(cloud(40, 35)) if sparse else cloud(40, 35)
    fitted = embedding.ChaoticEmbedding(embedding.Settings(**options), seed=3)
    expected = fitted.fit(rows)()
    other = embedding.ChaoticEmbedding(embedding.Settings(metric="cosine", n_replicas=2))
    other.fit(cloud(9, 3))
    before = other(cloud(9, 3))
    with pytest.raises(RuntimeError, match="different fits"):
        other.load_state_dict(fitted.state_dict() | {"kept_rows": torch.arange(5)})
    assert torch.equal(other(cloud(9, 3)), before)
    other.load_state_dict(fitted.state_dict())
    torch.testing.assert_close(other(rows), expected)
    assert other.settings == fitted.settings


def test_a_users_oscillator_is_never_swapped_for_another():
    own = embedding.Settings(oscillator=lambda x, y, z: (y, -x, -z))
    fitted, twin = embedding.ChaoticEmbedding(own), embedding.ChaoticEmbedding(own)
    expected = fitted.fit(cloud(9, 3))()
    twin.load_state_dict(fitted.state_dict())
    torch.testing.assert_close(twin(cloud(9, 3)), expected)
    with pytest.raises(RuntimeError, match="user's oscillator"):
        embedding.ChaoticEmbedding(embedding.Settings()).load_state_dict(fitted.state_dict())
