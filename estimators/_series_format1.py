"""The state of a ``NoiseTransitionRC`` that was saved in format 1."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from rctorch.forcing import Flow, ForcedModel, ForcedStarts
from rctorch.kinetics import Dwells
from rctorch.reservoir import ClosedLoop
from rctorch.series import Series
from rctorch.transitions import PathModel, Starts, TransitionModel


def migrate_format1(state: dict[str, Any]) -> None:
    """Rewrite ``state`` in format 2. It keeps its cores and its dwells."""
    state["module"] = _read_module(state.pop("dynamics")).state_dict()
    del state["settings"]["slowest_leak"]
    for name in ("settings", "check", "coordinates", "drift"):
        state[f"{name}_"] = state.pop(name)
    cores, dwells = state.pop("cores"), Dwells(**state.pop("dwells"))
    counted = {"states": state.pop("states"), "dwells": dwells, "window": cores["window"]}
    state |= {"labeller": cores, "counted": counted | {"tally": None}}
    state |= {"controls_": None, "_frame": None, "step": None}
    state["_design"] = {"lengths": np.clip([dwells.length.sum()], 1, 2**18)}


def _read_module(dynamics: dict[str, Any]) -> PathModel:
    """Format 1 held the default model, a forced one beside it, and which of the two sampled."""
    saved, forced = dynamics["model"], dynamics["forced"]
    model = TransitionModel(**saved | {"loop": ClosedLoop.from_state_dict(saved["loop"])})
    if not forced or not forced["settings"]["horizon"]:
        return model
    forecaster = ForcedModel(
        Flow.from_buffers(forced["drift"]),
        [ClosedLoop.from_state_dict(loop) for loop in forced["loops"]],
        forced["recorded"],
        [forced["moments"][name] for name in ("values", "tails", "states")],
        **forced["settings"],
    )
    return forecaster if dynamics["samples_forcing"] else PairedModel(forecaster, model)


class PairedModel(PathModel):
    """A forced model that continues histories, and another that starts stationary paths."""

    plain = ("horizon",)

    def __init__(self, forecaster: ForcedModel, sampler: TransitionModel) -> None:
        super().__init__()
        self.forecaster, self.sampler, self.horizon = forecaster, sampler, forecaster.horizon

    def stream(self, starts: Starts, *request: Any) -> Iterator[Tensor]:
        model = self.forecaster if isinstance(starts, ForcedStarts) else self.sampler
        return model.stream(starts, *request)

    def stationary_starts(self, n_paths: int, seed: int, controls: Any = None) -> Starts:
        return self.sampler.stationary_starts(n_paths, seed)

    def starts_after(self, history: np.ndarray, n_paths: int, controls: Any = None) -> Starts:
        return self.forecaster.starts_after(history, n_paths)

    def resting_starts(self, values: np.ndarray) -> Starts:
        return self.forecaster.resting_starts(values)

    def predict(self, series: Series) -> np.ndarray:
        return self.forecaster.predict(series)

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        return self.sampler.limits()
