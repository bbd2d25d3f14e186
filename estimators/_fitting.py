"""What every estimator's ``fit`` shares: a failure loses nothing, and the input is remembered."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_INPUT_ATTRIBUTES = ("n_features_in_", "feature_names_in_")


@contextmanager
def keeping_old_fit(estimator: Any) -> Iterator[None]:
    """Put the estimator's attributes back if the block fails or is interrupted."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def input_state(estimator: Any) -> dict[str, Any]:
    """What ``validate_data`` noted about the columns of X."""
    return {name: value for name, value in vars(estimator).items() if name in _INPUT_ATTRIBUTES}


def restore_input(estimator: Any, state: dict[str, Any]) -> None:
    vars(estimator).update({name: state[name] for name in _INPUT_ATTRIBUTES if name in state})
