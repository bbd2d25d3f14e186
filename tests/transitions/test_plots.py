import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from rctorch import kinetics, plots, systems
from rctorch.estimators import NoiseTransitionRC

NOT_MATHS = r"_cost $\nope$"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_a_trace_keeps_its_extremes_and_shows_the_states(well):
    _, given = pyplot.subplots()
    assert plots.trace(well, [-1, 1], dt=0.5, ax=given) is given
    signal, levels = given.lines
    assert (signal.get_ydata().min(), signal.get_ydata().max()) == (well.min(), well.max())
    assert np.nanmax(levels.get_xdata()) == 0.5 * (len(well) - 1)
    jumps = np.abs(np.diff(levels.get_ydata())) == 2
    assert jumps.sum() == kinetics.measure(well, [-1, 1]).n_transitions


def test_relaxation_paths_end_at_the_states(model):
    ends = [line.get_ydata()[-1] for line in plots.relaxation(model).lines[2:]]
    np.testing.assert_allclose(np.abs(ends), np.ones(10), atol=0.12)


def test_the_drawn_drift_and_landscape_are_the_true_ones(model, well):
    x, velocity = plots.drift(model, well).lines[-1].get_data()
    np.testing.assert_allclose(velocity, 0.05 * (x - x**3), atol=0.04)
    x, energy = plots.landscape(systems.double_well(10**6, random_state=0)).lines[0].get_data()
    inner = np.abs(x) < 1.4
    np.testing.assert_allclose(energy[inner], ((x**2 - 1) ** 2 / 1.2)[inner], atol=0.2)


def test_the_fan_is_the_ensembles_median_after_the_history(model, well):
    paths = model.forecast(well[:500], 40, 51)
    past, median, truth, _ = plots.forecast(well[:500], paths, well[500:], dt=2).lines
    assert (past.get_xdata()[-1], median.get_xdata()[0]) == (0, 2)
    np.testing.assert_array_equal(median.get_ydata(), np.median(paths, axis=0)[:, 0])
    np.testing.assert_array_equal(truth.get_ydata(), well[500:540])


def test_histograms_are_normalised(model, well):
    counted = kinetics.measure(well)
    for ax in (plots.dwell_histogram(counted), plots.separated_noise(model, well)):
        heights, edges, _ = ax.patches[0].get_data()
        assert heights @ np.diff(edges) == pytest.approx(1, abs=0.03)
    heights, edges, _ = plots.count_histogram(counted, 1000).patches[0].get_data()
    assert heights @ (edges[:-1] + 0.5) == pytest.approx(counted.counts_per(1000).mean())


def test_the_spectrum_of_white_noise_is_flat():
    x = np.random.default_rng(0).standard_normal(2_000_000)
    np.testing.assert_allclose(plots.spectra(x, dt=0.1).lines[0].get_ydata(), 0.2, rtol=0.15)


def test_users_text_stays_text_in_the_report():
    x = systems.CATALOGUE["2D non-gradient"](20_000, random_state=0)[0]
    frame = pd.DataFrame(x, columns=[NOT_MATHS, "$y^$"])
    frame.iloc[100] = np.nan
    model = NoiseTransitionRC(random_state=0).fit(frame)
    figure = plots.report(model, frame, column=NOT_MATHS)
    assert len(figure.axes) == 10 and figure.axes[0].get_ylabel() == NOT_MATHS
    arrows, compared = plots.drift(model, frame), plots.spectra({NOT_MATHS: x, "b": 2 * x})
    assert compared.get_legend().get_texts()[0].get_text() == NOT_MATHS
    for drawn in (figure, arrows.figure, compared.figure):
        drawn.savefig(io.BytesIO(), dpi=20)


@pytest.mark.filterwarnings("ignore::rctorch.transitions.FitWarning")
def test_a_report_of_recordings_with_no_transition():
    x = list(np.random.default_rng(0).standard_normal((3, 400)))
    assert plots.report(NoiseTransitionRC().fit(x), x).get_suptitle().startswith("0 transitions")


def test_a_wrong_column_is_named(well):
    with pytest.raises(ValueError, match="column"):
        plots.trace(well, column=3)


@pytest.fixture(scope="module")
def three_levels():
    return systems.level_signal(
        20_000, n_levels=3, dwell=30, noise=0.2, artefact="clean", random_state=0
    )


def test_a_trace_takes_the_number_of_states(three_levels):
    for n_states, wanted in (("auto", 3), (2, 2)):
        drawn = plots.trace(three_levels.data, n_states=n_states).lines[1].get_ydata()
        assert len(np.unique(drawn[~np.isnan(drawn)])) == wanted


def test_the_log_histogram_has_unit_area_and_its_fit_peaks_at_the_mean_dwell(three_levels):
    counted = kinetics.measure(three_levels.data)
    ax = plots.dwell_mixture(counted, 1)
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(np.log10(edges)) == pytest.approx(1)
    times, fitted = ax.lines[0].get_data()
    assert times[fitted.argmax()] == pytest.approx(counted.mean_dwell[1], rel=0.25)


def test_the_resolution_curve_starts_at_the_true_rate_and_falls(three_levels):
    times, rates = plots.resolution(kinetics.measure(three_levels.data)).lines[0].get_data()
    assert times[0] == 1 and rates[0] == pytest.approx(three_levels.rate, rel=0.03)
    assert rates[-1] < 0.5 * rates[0]


def test_the_report_shows_every_state_and_cuts_paths_as_the_data_is_cut(three_levels):
    traces = three_levels.data.reshape(-1, 200, 1)
    figure = plots.report(NoiseTransitionRC(random_state=0).fit(traces), traces)
    panels = [ax for ax in figure.axes if ax.get_xlabel().startswith("dwell time in state")]
    assert len(panels) == 3
    assert all(ax.patches[1].get_data().edges[-1] < 200 * 1.5 for ax in panels)


def test_the_noise_panel_leaves_out_the_start_of_each_stretch():
    x = systems.inertial_well(20_000, random_state=0)[0]
    model = NoiseTransitionRC(random_state=0).fit(x)
    edges = plots.separated_noise(model, x).patches[0].get_data().edges
    assert np.abs(edges).max() < 6 * model.transform(x)[200:].std()
