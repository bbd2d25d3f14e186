"""Counting on a card gives the dwells that counting on the host gives."""

import numpy as np
import pytest
import torch

from rctorch import kinetics
from rctorch.kinetics import Cores, _card_entries
from rctorch.series import Series
from tests.chaotic import test_device_placement
from tests.chaotic.test_device_placement import CARD, OnCard

card = test_device_placement.card


@pytest.fixture
def always_on_card(monkeypatch):
    monkeypatch.setattr(_card_entries, "on_card", lambda paths: True)
    monkeypatch.setattr(_card_entries, "_FEWEST_VALUES", 0)
    monkeypatch.setattr(_card_entries, "_VALUES_AT_ONCE", 1000)


def assert_same_dwells(cores, paths, device):
    found = cores.dwells_in(torch.from_numpy(paths).to(device))
    np.testing.assert_array_equal(found, cores.dwells(Series.from_paths(paths)))
    return found


@pytest.mark.parametrize("seed", range(24))
def test_any_rule_finds_the_same_dwells(seed, device, always_on_card):
    rng = np.random.default_rng(seed)
    n_states, n_columns, window, hold = rng.integers(1, 5, 4)
    centres = rng.permutation(np.linspace(-1, 1, n_states * n_columns)).reshape(n_states, -1)
    paths = centres[rng.integers(n_states, size=(9, 10)).repeat(12, axis=1)]
    paths = (paths + 0.3 * rng.standard_normal(paths.shape)).astype(rng.choice(["f4", "f8"]))
    found = assert_same_dwells(
        Cores(centres, window, rng.choice([0, 0.1, 0.5]), hold), paths, device
    )
    assert found.n_transitions or n_states == 1


@pytest.mark.parametrize("length", [1, 3, 4, 6])
def test_short_paths_ties_and_paths_that_reach_no_core(length, device, always_on_card):
    paths = np.array([[0.5] * 6, [0.1, 0.1, 0.1, 0.1, 0.9, 3], [1.0] * 6, [1.0] * 6])[..., None]
    assert_same_dwells(Cores(np.array([[0.0], [1.0]]), 3, 0.1, 2), paths[:, :length], device)


def test_only_the_entries_leave_the_card(card, always_on_card, monkeypatch):
    copied, numpy = [], OnCard.numpy
    monkeypatch.setattr(
        OnCard, "numpy", lambda t, force: copied.append(t.numel()) or numpy(t, force)
    )
    paths = np.tile(np.repeat([0.0, 1.0, 0.0], 100)[:, None], (3, 1, 1))
    with card:
        assert assert_same_dwells(Cores(np.array([[0.0], [1.0]])), paths, CARD).n_transitions == 6
    assert sum(copied) == 2 * 9


def test_a_recording_and_its_states_may_be_on_a_card(card):
    trace, states = torch.tensor([0.0, 0, 0, 1, 1, 0] * 20), torch.tensor([0.0, 1.0])
    with card:
        assert kinetics.measure(trace.to(CARD), states.to(CARD)).n_transitions == 40
