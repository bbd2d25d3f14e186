"""Looking inside Pipelines and other composite estimators."""

from typing import Any

from sklearn.pipeline import Pipeline


def parts(estimator: Any, kind: type | tuple[type, ...]) -> dict[str, Any]:
    """The estimators of this kind at any depth, by the prefix of their parameters' names."""
    nested = {f"{name}__": value for name, value in estimator.get_params().items()}
    return {at: part for at, part in ({"": estimator} | nested).items() if isinstance(part, kind)}


def names_ending_in(estimator: Any, parameter: str) -> list[str]:
    """The full names of ``parameter``, in every part that has it."""
    return [name for name in estimator.get_params() if name.rpartition("__")[2] == parameter]


def last_step(estimator: Any, X: Any) -> tuple[Any, Any]:
    """The last step of a fitted Pipeline, or the estimator itself, and what it receives of X."""
    while isinstance(estimator, Pipeline):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        estimator = estimator[-1]
    return estimator, X
