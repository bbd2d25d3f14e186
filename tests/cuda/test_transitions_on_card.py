"""``NoiseTransitionRC`` on a stand-in for a card: narrow work stays on the host."""

import numpy as np
import pytest
import torch

from rctorch import systems
from rctorch._backend import CardSchedule, Loop, _card
from rctorch.estimators import NoiseTransitionRC
from rctorch.forcing import _flow
from rctorch.kinetics import _card_entries
from rctorch.transitions import _jumps
from tests.chaotic import test_device_placement
from tests.chaotic.test_device_placement import CARD, OnCard

pytestmark = pytest.mark.filterwarnings("ignore::rctorch.transitions.FitWarning")

card = test_device_placement.card


@pytest.fixture
def loops_on_card(card, monkeypatch):
    """The kinds of problem that have been given to a loop on the stand-in."""
    seen, dispatch = [], Loop._dispatch

    def noting(loop, problem):
        if isinstance(problem[0], OnCard):
            seen.append(type(problem).__name__)
        return dispatch(loop, problem)

    monkeypatch.setattr(Loop, "_dispatch", noting)
    monkeypatch.setattr("rctorch.estimators._noise_transition.check_device", torch.device)
    monkeypatch.setattr(_card_entries, "_FEWEST_VALUES", 0)
    for module in (_card, _card_entries):
        monkeypatch.setattr(module, "on_card", lambda tensor: isinstance(tensor, OnCard))
    return seen


def wells():
    return systems.double_well(3000, random_state=0)[0], {}


def levels():
    rng = np.random.default_rng(0)
    x = (np.cumsum(rng.random(3000) < 0.02) % 2) + 0.4 * rng.standard_normal(3000)
    return x, {"method": "levels", "n_states": 2}


def waves():
    times = np.arange(320.0)
    return np.sin(times / 2) + 0.5 * np.sin(times / 1.3), {"noise": "reservoir"}


def test_a_fit_its_check_and_its_kinetics_stay_on_the_host(card, loops_on_card):
    x = wells()[0][:400]  # too few transitions for the slow bootstrap

    def narrow(device):
        model = NoiseTransitionRC(8, device=device, random_state=0).fit(x)
        return model, [model.check_.mismatch, model.score(x), model.kinetics().rate]

    expected = narrow("cpu")[1]
    with card:
        model, found = narrow(CARD)
    assert not loops_on_card
    assert all(isinstance(buffer, OnCard) for buffer in model.module_.buffers())
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("make", [wells, levels, waves])
def test_every_kind_of_model_draws_alike_on_a_card(make, card, loops_on_card):
    x, options = make()
    model = NoiseTransitionRC(8, **options, self_check=False, random_state=0).fit(x)

    def calls():
        chance = model.transition_probability(x, 30, 50)
        return [model.sample(30, 3), model.forecast(x, 9, 2), model.predict(x), chance]

    expected = calls()
    with card:
        model.module_.to(CARD)
        found = calls()
    assert loops_on_card
    for own, reference in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, reference, atol=1e-4)


def test_a_large_regression_runs_on_the_card(card, loops_on_card, monkeypatch):
    x, options = wells()[0], {"leak_rate": 0.5, "ridge": 1e-3, "random_state": 0}
    expected = NoiseTransitionRC(24, **options).fit(x).predict(x)
    monkeypatch.setattr(_card, "_WORTH_A_CARD", len(x) * 24**2)
    with card:
        model = NoiseTransitionRC(24, **options, device=CARD).fit(x)
        assert "Drive" in loops_on_card
        np.testing.assert_allclose(model.predict(x), expected, atol=1e-3)


@pytest.mark.parametrize("loop", [_flow._integration, _jumps.jump], ids=["flow", "jumps"])
def test_loops_with_no_kernel_can_go_to_the_host(loop):
    assert isinstance(loop.schedules[0].run.__self__, CardSchedule)


def test_paths_must_fit_where_they_are_collected(card, loops_on_card, monkeypatch):
    x, judged = wells()[0], {}

    def check_memory(n_bytes, what, remedy, device):
        judged.setdefault(what, device)  # the blocks are judged later, where they are made

    monkeypatch.setattr("rctorch._checks.check_memory", check_memory)
    with card:
        model = NoiseTransitionRC(24, self_check=False, device=CARD, random_state=0).fit(x)
        model.forecast(x, 7, 2), model.forecast(torch.from_numpy(x).to(CARD), 9, 2)
    assert (judged["2 paths of 7 steps"], judged["2 paths of 9 steps"]) == (None, CARD)
