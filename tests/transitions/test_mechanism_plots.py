"""The plots of the mechanism, and of rates against a control, show the numbers behind them."""

import numpy as np
import pytest
from matplotlib import pyplot

from rctorch import kinetics, plots, systems
from rctorch.estimators import NoiseTransitionRC

TEXT = r"_cost in $\wrong$"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def drawn(line):
    return line.get_xydata()[np.isfinite(line.get_ydata())]


def test_curves_over_one_column(well, model):
    profile, motion = kinetics.free_energy(well), kinetics.drift_diffusion(well)
    ax = plots.free_energy({TEXT: profile})
    np.testing.assert_allclose(drawn(ax.lines[0]), np.c_[profile.points, profile.values])
    assert ax.get_legend().get_texts()[0].get_text() == TEXT
    ax.figure.canvas.draw()
    left, right = plots.drift_diffusion(motion)
    np.testing.assert_allclose(drawn(left.lines[0]), np.c_[motion.points, motion.drift])
    np.testing.assert_allclose(drawn(right.lines[0])[:, 1], motion.diffusion.ravel())
    x, chances = drawn(plots.committor(model, well, 0).lines[0]).T
    np.testing.assert_allclose(chances, model.committor(x)[:, 0])


def test_maps_over_two_columns():
    X = systems.double_well_2d(20_000, dt=0.01, random_state=0)[0]
    profile, motion = kinetics.free_energy(X), kinetics.drift_diffusion(X)
    mesh = plots.free_energy({"data": profile, "half": kinetics.free_energy(X[::2])}).collections[0]
    row, column = np.unravel_index(mesh.get_array().argmin(), mesh.get_array().shape)
    lowest = mesh.get_coordinates()[row : row + 2, column : column + 2].mean(axis=(0, 1))
    np.testing.assert_allclose(lowest, profile.points[profile.values.argmin()])
    arrows = plots.drift_diffusion(motion)[0].collections[0]
    assert np.corrcoef(arrows.Y, arrows.V)[0, 1] < -0.8
    ax = plots.committor(NoiseTransitionRC(random_state=0).fit(X), X)
    assert np.abs(ax.collections[1].get_paths()[0].vertices[:, 0]).mean() < 0.2


def test_paths_and_their_durations(well):
    found = kinetics.passages(well, dt=0.01)
    times, values = plots.passages(found).lines[0].get_data()
    assert times[-1] == found.durations[0] and (values == found.paths[0][:, 0]).all()
    ax = plots.passage_durations({"data": found, "up": found.between(0, 1)})
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1, abs=0.03)
    assert ax.lines[0].get_xdata().tolist() == list(found.mean_duration)
    with pytest.raises(TypeError, match=r"kinetics\.passages"):
        plots.passages(well)


def test_rates_counted_and_modelled():
    tilts = [-0.1, 0.1]
    X = [systems.double_well(8000, tilt=c, random_state=i)[0] for i, c in enumerate(tilts)]
    table = kinetics.by_condition(X, {TEXT: tilts})
    model = NoiseTransitionRC(random_state=0).fit(X, controls=tilts)
    ax = plots.rates(table, model, controls=[0.15], law="bell", transitions=[(1, 0)])
    counted, _, modelled, law = (line.get_xydata() for line in ax.lines[:4])
    np.testing.assert_allclose(counted, np.c_[tilts, table.rates[:, 1, 0]])
    np.testing.assert_allclose(modelled, [[0.15, model.kinetics(controls=0.15).rates[1, 0]]])
    np.testing.assert_allclose(law[0], counted[0], rtol=1e-6)
    assert ax.get_xlabel() == TEXT
    ax.figure.canvas.draw()
    with pytest.raises(ValueError, match="same states and dt"):
        plots.rates(kinetics.by_condition(X, tilts, table.states, 0.01, method="wells"), model)
