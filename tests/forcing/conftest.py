import warnings

import pytest

from rctorch import systems
from rctorch.estimators import NoiseTransitionRC
from rctorch.transitions import FitWarning


@pytest.fixture(scope="session")
def path():
    """A double well forced by Lorenz-63. Models learn from its first 3,000 steps."""
    return systems.lorenz63_well(14_000, random_state=0)[0, :, 0]


@pytest.fixture(scope="session")
def model(path):
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return NoiseTransitionRC(noise="reservoir", dt=0.01, random_state=0).fit(path[:3000])
