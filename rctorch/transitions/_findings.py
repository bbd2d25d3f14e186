"""What a user should know about a fit before trusting it."""

from rctorch.kinetics import Drift, Kinetics
from rctorch.transitions._comparison import Comparison

_FEW_TRANSITIONS = 10


class FitWarning(UserWarning):
    """The model misses its training data, or that data cannot tell whether it does."""


def findings(counted: Kinetics, drift: Drift, comparison: Comparison | None) -> list[str]:
    """One message for each reason to doubt a fit."""
    messages = []
    count, (low, high) = counted.n_transitions, counted.rate_interval
    if len(counted.states) == 1:
        messages.append(
            "X shows a single stable state, so it has no transitions to learn from. Record for "
            "longer, or pass states=[...] if you know where the states lie."
        )
    elif count < _FEW_TRANSITIONS:
        messages.append(
            f"X holds only {count} transition(s), too few to tell whether the model's rate is "
            f"right: counting allows anything from {low:.2g} to {high:.2g}. Record for longer, or "
            "fit several recordings together."
        )
    if drift.is_drifting:
        messages.append(
            f"X is drifting: {', and '.join(drift.findings)}. The model is stationary, so its "
            "rates are averages over the recording. Remove the trend, or fit a steadier stretch."
        )
    if comparison is not None and comparison.misses:
        messages.append(
            f"The generated paths miss the training data: {'; '.join(comparison.misses)}. "
            "Look at rctorch.plots.report(model, X), and try more data or rctorch.tuning.tune."
        )
    return messages
