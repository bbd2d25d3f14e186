import pickle

import numpy as np
import pandas as pd
import pytest
from optuna.distributions import CategoricalDistribution
from optuna_integration import OptunaSearchCV
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rctorch import kinetics, systems
from rctorch.estimators import NoiseTransitionRC, TEPCTransformer
from tests.integration.tasks import TASKS, generator

pytestmark = pytest.mark.filterwarnings("ignore::rctorch.transitions.FitWarning")


@pytest.fixture(params=["NoiseTransitionRC", "TEPCTransformer"])
def transformer(request):
    return generator() if request.param == "NoiseTransitionRC" else TEPCTransformer()


@pytest.fixture(scope="module")
def table():
    values = systems.double_well_2d(600, random_state=0, dt=0.02)[0]
    return pd.DataFrame(values, columns=["x", "y"], index=np.arange(600) * 0.02)


def test_a_clone_is_unfitted_and_fits_to_the_same_result(transformer, table):
    expected = transformer.fit_transform(table)
    copy = clone(transformer)
    with pytest.raises(NotFittedError):
        copy.transform(table)
    assert np.array_equal(copy.fit_transform(table), expected)


def test_a_pickled_pipeline_gives_the_same_result(transformer, table):
    pipeline = make_pipeline(StandardScaler(), transformer).fit(table.iloc[:400])
    copy = pickle.loads(pickle.dumps(pipeline))
    assert np.array_equal(copy.transform(table.iloc[400:]), pipeline.transform(table.iloc[400:]))


def test_pandas_output_keeps_the_index_and_names_the_columns(transformer, table):
    expected = clone(transformer).fit(table).transform(table.iloc[100:])
    result = (
        clone(transformer.set_output(transform="pandas")).fit(table).transform(table.iloc[100:])
    )
    assert result.index.equals(table.index[100:])
    assert list(result.columns) == list(transformer.fit(table).get_feature_names_out())
    assert np.array_equal(result, expected)


def test_a_column_transformer_passes_the_chosen_columns(transformer, table):
    steps = [("rc", transformer, ["x", "y"])]
    columns = ColumnTransformer(steps, remainder="passthrough").set_output(transform="pandas")
    result = columns.fit_transform(table.assign(note="text"))
    assert np.array_equal(result.filter(like="rc__"), transformer.fit_transform(table))
    assert (result["remainder__note"] == "text").all()


def test_a_scaling_pipeline_samples_in_the_original_units():
    nanometres = 20 + 8 * systems.double_well(30_000, random_state=0)[0]
    pipeline = make_pipeline(StandardScaler(), NoiseTransitionRC(random_state=0)).fit(nanometres)
    paths = np.stack([pipeline[:-1].inverse_transform(p) for p in pipeline[-1].sample(30_000, 8)])
    states = pipeline[:-1].inverse_transform(pipeline[-1].stable_states_)
    assert states.ravel() == pytest.approx([12, 28], abs=1)
    assert paths.std() == pytest.approx(nanometres.std(), rel=0.05)
    generated, counted = (kinetics.measure(X, states=states).rate for X in (paths, nanometres))
    assert generated == pytest.approx(counted, rel=0.2)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.filterwarnings("ignore:.*optuna.terminator:FutureWarning")
@pytest.mark.parametrize("name", TASKS)
def test_optuna_search_cv_picks_the_sound_setting(name):
    task = TASKS[name]
    space = {key: CategoricalDistribution(values) for key, values in task.grid.items()}
    search = OptunaSearchCV(task.pipeline, space, cv=task.cv, n_trials=4, random_state=0)
    search.fit(task.X, task.y)
    assert len({trial.value for trial in search.trials_}) == 2
    assert search.best_params_ == task.best
