import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from rctorch import ClosedLoop, Reservoir, ResidualNoise, RidgeReadout
from rctorch._backend import torch_loops


def random_loop(n_columns=2, n_units=40, seed=0, conditional=True, **options):
    """A contracting loop, so that two schedules do not drift apart."""
    rng = np.random.default_rng(seed)
    reservoir = Reservoir(n_columns, n_units, random_state=seed, dtype=torch.float64)
    readout = RidgeReadout(n_columns + n_units, n_columns, dtype=torch.float64)
    readout.assign(0.2 * rng.standard_normal((1 + n_columns + n_units, n_columns)) / n_units**0.5)
    residuals = torch.tensor(0.3 * rng.standard_normal((400, n_columns)))
    keys = torch.tensor(0.2 * rng.standard_normal((400, 2 * n_columns))) if conditional else None
    return ClosedLoop(reservoir, readout, ResidualNoise(residuals, keys, 20), **options)


def starts(loop, n_paths):
    like = loop.lower
    value = torch.linspace(-1, 1, n_paths * len(like)).to(like).reshape(n_paths, -1)
    return value, like.new_zeros(n_paths, loop.reservoir.n_units)


@pytest.mark.parametrize("n_paths", [1, 3, 16, 21])
@pytest.mark.parametrize("options", [{}, {"lower": -0.3, "upper": 0.2}, {"circles": [0]}], ids=str)
def test_the_two_schedules_agree_draw_for_draw(n_paths, options, device, dtype):
    # In float32, a rounding error could pick another leaf.
    loop = random_loop(conditional=dtype == torch.float64, **options).to(dtype)
    fused = loop(*starts(loop, n_paths), 230, noise_scale=0.7, seed=5)
    loop.to(device)
    with torch_loops(), torch.no_grad():
        looped = loop(*starts(loop, n_paths), 230, noise_scale=0.7, seed=5)
    tolerance = 1e-3 if dtype == torch.float32 else 1e-9
    for first, second in zip(fused, looped, strict=True):
        assert (second.device.type, second.dtype) == (device.type, dtype)
        torch.testing.assert_close(first, second.cpu(), atol=tolerance, rtol=0)


def test_without_noise_each_value_is_the_readout_of_the_driven_reservoir(device):
    loop = random_loop().to(device)
    value, state = starts(loop, 2)
    paths = loop(value, state, 20, noise_scale=0.0).paths
    inputs = torch.cat([value[:, None], paths[:, :-1]], dim=1)
    features = torch.cat([inputs, loop.reservoir(inputs, state)], dim=2)
    torch.testing.assert_close(loop.readout(features), paths)


def test_an_implausible_step_is_dropped_in_both_schedules(device):
    doubling = RidgeReadout(2, 1).assign(np.array([[0.0], [2.0], [0.0]]))
    loop = ClosedLoop(Reservoir(1, 1), doubling, longest_step=torch.tensor([3.0])).to(device)
    for schedule in (torch.no_grad, torch_loops):
        with schedule():
            paths = loop(*starts(loop, 2), 4).paths[..., 0]
        assert paths.tolist() == [[-2, -4, -4, -4], [2, 4, 4, 4]]


def test_a_linear_loop_has_the_moments_of_an_autoregression(device):
    readout = RidgeReadout(2, 1).assign(np.array([[0.2], [0.8], [0.0]]))
    loop = ClosedLoop(Reservoir(1, 1), readout, ResidualNoise(torch.tensor([[-1.0], [1.0]])))
    with torch.no_grad():
        x = loop.to(device)(*starts(loop, 400), 600, seed=1).paths[:, 100:, 0].cpu().numpy()
    assert x.mean() == pytest.approx(1, abs=0.04)
    assert x.var() == pytest.approx(1 / (1 - 0.8**2), rel=0.03)
    assert abs(np.corrcoef(x[:-1].ravel(), x[1:].ravel())[0, 1]) < 0.02


def test_a_rollout_continues_exactly(device):
    loop = random_loop().to(device)
    whole = loop(*starts(loop, 5), 30, seed=3).paths
    head, state = loop(*starts(loop, 5), 11, seed=3)
    tail = loop(head[:, -1], state, 19, seed=3, first_step=11).paths
    torch.testing.assert_close(torch.cat([head, tail], dim=1), whole, atol=1e-12, rtol=0)
    assert not torch.allclose(loop(*starts(loop, 5), 30, seed=4).paths, whole)


def test_the_thread_count_changes_nothing():
    loop, before, results = random_loop().float(), torch.get_num_threads(), []
    for n_threads in (1, 3):
        torch.set_num_threads(n_threads)
        results.append(loop(*starts(loop, 70), 2000).paths)
    torch.set_num_threads(before)
    assert torch.equal(*results)


def test_gradients_pass_through_the_loop(device):
    loop = random_loop(n_units=5, conditional=False).to(device)

    def run(value, state, scale, weight):
        options = {"noise_scale": scale}
        weights = {"readout.weight": weight}
        return torch.func.functional_call(loop, weights, (value, state, 4), options).paths

    arguments = [*starts(loop, 2), loop.lower.new_tensor(0.5), loop.readout.weight.clone()]
    assert torch.autograd.gradcheck(run, [x.requires_grad_() for x in arguments], nondet_tol=1e-12)


def test_a_loop_is_rebuilt_from_its_state_dict(device):
    loop = random_loop(lower=-0.5, circles=[0]).to(device)
    rebuilt = ClosedLoop.from_state_dict(loop.state_dict())
    assert torch.equal(rebuilt(*starts(loop, 2), 9).paths, loop(*starts(loop, 2), 9).paths)


def test_no_step_reads_a_value_or_leaves_the_device():
    """Fake tensors hold no values, and refuse to mix devices."""
    loop = random_loop(circles=[0]).to("meta")
    with torch_loops(), FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        value, state = (torch.empty(3, n, dtype=torch.float64, device="meta") for n in (2, 40))
        paths, state = loop(value, state, 4)
        states = loop.reservoir(paths, state, torch.zeros(4, dtype=torch.bool, device="meta"))
    assert paths.device.type == states.device.type == "meta"
    assert states.shape == (3, 4, 40)


def drawn(noise, key, n=20_000):
    words = torch.from_numpy(np.random.default_rng(0).integers(2**62, size=n))
    keys = torch.full((n, 2), key, dtype=torch.float64)
    return noise(keys.to(noise.residuals.device), words.to(noise.residuals.device)).cpu()


def test_noise_comes_from_like_situations_in_whole_rows(device):
    keys = torch.linspace(0, 1, 1600, dtype=torch.float64, device=device)[:, None].repeat(1, 2)
    noise = ResidualNoise(keys * keys.new_tensor([1, -2]), keys)
    rows = drawn(noise, 0.3)
    assert noise.leaf_sizes.tolist() == [100] * 16
    assert len(rows.unique(dim=0)) == 100
    assert (rows[:, 0] - 0.3).abs().max() < 1 / 16
    assert torch.equal(rows[:, 1], -2 * rows[:, 0])


def test_reweighted_noise_draws_in_proportion(device):
    marks = np.random.default_rng(0).permutation(1000) < 100
    noise = ResidualNoise(torch.tensor(marks, dtype=torch.float64, device=device)[:, None])
    assert drawn(noise.reweighted(np.where(marks, 9.0, 1.0)), 0).mean() == pytest.approx(0.5, 0.03)


def test_resampled_noise_has_the_standard_error_of_so_many_rows():
    noise = ResidualNoise(torch.tensor(np.random.default_rng(0).normal(size=(4000, 1))))
    rng = np.random.default_rng(1)
    means = [float(noise.resampled(100, rng).residuals.mean()) for _ in range(200)]
    assert np.std(means) == pytest.approx(0.1, rel=0.15)


def test_an_oversize_rollout_is_refused():
    loop = random_loop()
    with pytest.raises(MemoryError, match=r"GiB.*fewer paths"):
        loop(*starts(loop, 1000), 10**11)


@pytest.mark.parametrize("n_paths", [2, 21])
@pytest.mark.parametrize("axes", ["btd", "b11", "1td", "11d", "bt1"])
def test_forcing_and_noise_scales_broadcast_alike_in_both_schedules(n_paths, axes):
    loop, full = random_loop(), (n_paths, 30, 2)
    shape = [1 if axis == "1" else size for axis, size in zip(axes, full, strict=True)]
    forcing = torch.tensor(np.random.default_rng(0).uniform(0, 0.5, shape))
    fused = loop(*starts(loop, n_paths), 30, forcing=forcing, noise_scale=forcing[..., 0])
    written_out = forcing.expand(full).clone()
    with torch_loops():
        options = {"forcing": written_out, "noise_scale": written_out[..., 0]}
        torch.testing.assert_close(loop(*starts(loop, n_paths), 30, **options), fused)


def test_forcing_moves_the_prediction_before_the_noise_is_chosen():
    keys = torch.tensor([[-1.0], [1.0]])
    loop = ClosedLoop(Reservoir(1, 1), RidgeReadout(2, 1), ResidualNoise(10 * keys, keys, 1))
    forcing, scale = torch.tensor([[2.0], [-3.0], [4.0]]), torch.tensor([1.0, 1.0, 0.5])
    paths = loop(*starts(loop, 1), 3, forcing=forcing, noise_scale=scale).paths
    assert paths.flatten().tolist() == [12, -13, 9]
    with pytest.raises(ValueError, match=r"forcing must broadcast .* \(1, 4, 1\)"):
        loop(*starts(loop, 1), 4, forcing=forcing)
