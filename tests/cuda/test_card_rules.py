"""Rules of CUDA that the CPU does not enforce."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

from rctorch import RidgeReadout, _checks
from rctorch.reservoir import _ridge, _roll
from tests.chaotic import test_device_placement
from tests.chaotic.test_device_placement import CARD
from tests.cuda.mock_card import closed_loop, uniform

card = test_device_placement.card


def test_an_ill_conditioned_ridge_asks_for_the_exact_svd_driver(monkeypatch):
    class Claiming(torch.Tensor):
        is_cuda = True

    plain = torch.linalg.svd
    monkeypatch.setattr(torch.linalg, "svd", svd := Mock(side_effect=lambda a, driver: plain(a)))
    factor = torch.tensor([[2.0, 6.0], [0.0, 1.0]]).as_subclass(Claiming)
    assert float(_ridge.ridge_path(factor, 1, torch.zeros(1))) == pytest.approx(3)
    assert svd.call_args.kwargs == {"driver": "gesvd"}


def test_moments_and_paths_must_fit_the_memory_of_their_own_device(card, monkeypatch):
    for module in (_ridge, _checks):
        monkeypatch.setattr(module, "check_memory", Mock())
    loop, features = closed_loop(), uniform(20, 3)
    with card:
        readout = RidgeReadout(3, 1, dtype=torch.float64, device=CARD)
        readout.accumulate(features.to(CARD), 2 * features[:, :1].to(CARD)).solve()
        _roll.check_size(loop.reservoir.input_weights.to(CARD), 10, 10)
    np.testing.assert_allclose(readout.weight.held, [[2, 0, 0]], atol=1e-3)
    for module in (_ridge, _checks):
        assert CARD in [call.args[3] for call in module.check_memory.call_args_list]
