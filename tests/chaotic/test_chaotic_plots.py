"""Each plot draws the numbers that it was given."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from matplotlib import pyplot

from rctorch import embedding, plots
from rctorch.topology import RipsFiltration

SQUARE = [[0, 0], [1, 0], [1, 1], [0, 1]]
AWKWARD = ["$\\oops{$", "_hidden"]


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


def legend_of(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_states_as_lines_image_and_portrait():
    states = torch.arange(10 * 30 * 3.0, requires_grad=True).reshape(10, 30, 3)
    values, ax = states.detach().numpy(), pyplot.subplots()[1]
    assert plots.trajectories(states[:, :2], 0.5, variable=2, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[1].get_data(), [0.5 * np.arange(10), values[:, 1, 2]])
    np.testing.assert_allclose(plots.trajectories(states).images[0].get_array(), values[..., 0].T)
    portrait = plots.phase_portrait(states[:, 4])
    np.testing.assert_allclose(portrait.lines[0].get_xydata(), values[:, 4, ::2])


def test_filtration_and_its_curves():
    faces, edges, _ = plots.filtration(SQUARE, 1.5).collections
    assert (len(faces.get_paths()), len(edges.get_segments())) == (4, 6)
    rips, scales = RipsFiltration(SQUARE), [0.5, 1, 1.5]
    betti = [line.get_ydata().tolist() for line in plots.betti_curves(rips, scales).lines]
    assert betti == [[4, 1, 1], [0, 1, 0]]
    smallest = plots.eigenvalue_curves(rips, scales).lines[0].get_ydata()
    np.testing.assert_allclose(smallest, [np.nan, 2, 4])


def test_rs_plots_show_the_scores_and_keep_labels_as_text():
    features, labels = [[0], [1], [4], [6]], np.repeat(AWKWARD, 2)
    predicted = labels[[0, 0, 0, 3]]
    ax = plots.rs_scores(features, labels, predicted)
    assert legend_of(ax) == AWKWARD
    similarity = embedding.rs_scores(features, labels)[1]
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 1], similarity[:3])
    ax = plots.rs_confusion(features, labels, predicted)
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.texts] == ["2", "1", "1"]


def test_profiles_are_rescaled_and_scored():
    observed = np.array([10.0, 30, 20])
    ax = plots.bfactor_profile(observed, {AWKWARD[0]: observed / 7 - 1, AWKWARD[1]: -observed})
    assert legend_of(ax) == ["observed", f"{AWKWARD[0]}, r = 1.00", f"{AWKWARD[1]}, r = -1.00"]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), observed)


def test_a_structure_without_b_factors_shows_the_prediction_alone():
    model = SimpleNamespace(b=np.array([90.0, 70, 80]), has_b_factors=False)
    ax = plots.bfactor_profile(model, [1, 3, 2])
    assert legend_of(ax) == ["predicted"]
    assert [line.get_ydata().tolist() for line in ax.lines] == [[1, 3, 2]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.trajectories(np.ones(5)), "must have shape"),
        (lambda: plots.phase_portrait(np.ones((5, 2))), "variable"),
        (lambda: plots.bfactor_profile([1, 2], [1, 2, 3]), "2 values"),
        (lambda: plots.rs_confusion(SQUARE, [0, 0, 1, 1], [0]), "shape"),
    ],
)
def test_misuse_is_named_before_a_figure_opens(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not pyplot.get_fignums()
