"""One small model of each kind, and what each says of fixed inputs.

``python -m tests.storage.models`` writes the files of a new format version. Those of a released
version are never written again.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from rctorch import systems
from rctorch.estimators import (
    BFactorRegressor,
    NoiseTransitionRC,
    TEPCClassifier,
    TEPCTransformer,
    TrajectoryClassifier,
)
from rctorch.estimators._storage import FORMAT_VERSION

FOLDER = Path(__file__).parent

# sin(n^1.5) to the last bit, which processors round differently: a classifier knows exact copies.
TABLE = np.load(FOLDER / "table.npy")
# Closed forms, so that the inputs outlive any change to a simulator or a random generator.
TRACE = np.sin(np.arange(300.0) / 9)
HELIX = np.c_[
    2.3 * np.cos(1.75 * np.arange(30)), 2.3 * np.sin(1.75 * np.arange(30)), 1.5 * np.r_[:30]
]


def named(values):
    return pd.DataFrame({"länge": values})


def transitions():
    x = systems.measured_well(4000, random_state=0)[0, :, 0]
    return NoiseTransitionRC(24, dt=0.05, random_state=0).fit(named(x))


def forced():
    x = systems.lorenz63_well(3000, random_state=0)
    model = NoiseTransitionRC(48, noise="reservoir", random_state=0).fit(x)
    part = model.module_  # two of its starts will do, and keep the file small
    part.start_values, part.start_tails = part.start_values[:2], part.start_tails[:2]
    part.start_states = part.start_states[:, :2]
    return model


def levels():
    made = systems.level_signal(4000, n_levels=3, dwell=20, artefact="hum", random_state=0)
    return NoiseTransitionRC(8, self_check=False, random_state=0).fit(made.data)


def controlled():
    tilts = [-0.1, 0.1]
    runs = [systems.double_well(4000, tilt=tilt, random_state=0)[0] for tilt in tilts]
    return NoiseTransitionRC(16, self_check=False, random_state=0).fit(runs, controls=tilts)


BUILDERS = {
    "levels": levels,
    "controlled": controlled,
    "labels": lambda: TEPCClassifier().fit(TABLE[:40], np.r_[0, 1, 0, 1, [-1] * 36]),
    "transitions": transitions,
    "forced": forced,
    "samples": lambda: TEPCTransformer(scales=(3, 6), n_replicas=2).fit(TABLE[:40]),
    "spatial": lambda: TEPCTransformer(geometry="spatial").fit(HELIX),
    "classifier": lambda: TrajectoryClassifier(n_units=4, max_epochs=3).fit(
        TABLE[:40], np.where(TABLE[:40, 0] > 0, "up", "down")
    ),
    "bfactor": lambda: BFactorRegressor(n_units=4).fit([HELIX], [20 + 5 * TABLE[:30, 0]]),
}


def outputs(name, model):
    """Results that depend on every part of the model, by name."""
    match name:
        case "transitions":
            return {
                "sample": model.sample(10, 3),
                "predict": model.predict(named(TRACE)),
                "states": model.stable_states_,
                "counted": model.data_kinetics_.rates,
                "check": model.check_.mismatch,
            }
        case "levels":
            return {
                "sample": model.sample(10, 3),
                "labels": model.predict_states(1 + TRACE),
                "rates": model.kinetics().rates_interval,
            }
        case "controlled":
            return {"sample": model.sample(10, 3, controls=0.05)}
        case "labels":
            return {"probabilities": model.predict_proba(TABLE)}
        case "forced":
            return {
                "forecast": model.forecast(TRACE, 3, 2),
                "predict": model.predict(TRACE),
                "horizon": model.forecast_horizon_,
            }
        case "classifier":
            return {"probabilities": model.predict_proba(TABLE), "up": model.predict(TABLE) == "up"}
        case "bfactor":
            return {"profile": model.predict([HELIX[:20]])[0]}
    return {"features": model.transform(HELIX if name == "spatial" else TABLE)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = FOLDER / f"format{FORMAT_VERSION}"
    folder.mkdir()
    for name, build in BUILDERS.items():
        model = build()
        model.save(folder / f"{name}.npz")
        np.savez(folder / f"{name}.expected.npz", **outputs(name, model))
