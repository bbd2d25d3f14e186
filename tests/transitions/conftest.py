import pytest

from rctorch import systems
from rctorch.estimators import NoiseTransitionRC


@pytest.fixture(scope="session")
def well():
    """A double-well recording ``(10_000,)``, read-only."""
    x = systems.double_well(10_000, random_state=0)[0, :, 0]
    x.flags.writeable = False
    return x


@pytest.fixture(scope="session")
def model(well):
    return NoiseTransitionRC(random_state=0).fit(well)
