"""Plain generators to set beside the reservoir. Each takes ``(T, d)`` and returns its paths."""

import numpy as np
import torch
from deeptime.clustering import KMeans
from deeptime.markov import TransitionCountEstimator, hmm
from deeptime.markov.msm import MaximumLikelihoodMSM
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import PolynomialFeatures


def polynomial_langevin(x, shape, seed):
    """A quintic drift, thinned by sequential thresholding of t-values, with pooled residuals."""
    rng, mean, scale = np.random.default_rng(seed), x.mean(axis=0), x.std(axis=0)
    z = (x - mean) / scale
    powers = PolynomialFeatures(5).fit(z).powers_

    def library(points):
        table = np.polynomial.polynomial.polyvander(points, 5)
        return table[:, np.arange(z.shape[1]), powers].prod(axis=2)

    terms, steps = library(z[:-1]), np.diff(z, axis=0)
    weights = np.zeros((len(powers), z.shape[1]))
    for column, target in enumerate(steps.T):
        kept = list(range(len(powers)))
        while kept:
            inverse = np.linalg.pinv(terms[:, kept].T @ terms[:, kept])
            fit = inverse @ terms[:, kept].T @ target
            t_values = np.abs(fit) / np.sqrt(inverse.diagonal() * target.var())
            if t_values.min() > 2:
                weights[kept, column] = fit
                break
            kept.pop(t_values.argmin())
    residuals = steps - terms @ weights
    paths, now = np.empty((*shape, z.shape[1])), rng.choice(z, shape[0])
    low, high = z.min(axis=0), z.max(axis=0)
    for t, drawn in enumerate(rng.integers(len(residuals), size=shape).T):
        paths[:, t] = now = (now + library(now) @ weights + residuals[drawn]).clip(low, high)
    return mean + scale * paths


def markov_model(x, shape, seed):
    """deeptime's Markov model at lag 1 on k-means cells, which emit their own samples."""
    rng, z = np.random.default_rng(seed), x / x.std(axis=0)
    clusters = KMeans(50 * x.shape[1] ** 2, fixed_seed=seed, max_iter=30, n_jobs=1)
    cells = clusters.fit_fetch(z[:: 1 + len(z) // 20_000]).transform(z)
    counts = TransitionCountEstimator(1, "sliding").fit_fetch(cells).submodel_largest()
    model = MaximumLikelihoodMSM(reversible=False).fit_fetch(counts)
    walks = counts.state_symbols[_walks(model, shape, seed)]
    order, sizes = cells.argsort(), np.bincount(cells)
    return x[order[(sizes.cumsum() - sizes)[walks] + rng.integers(sizes[walks])]]


def hidden_markov_model(x, shape, seed, n_states):
    """deeptime's Gaussian hidden Markov model, which takes one column."""
    if x.shape[1] > 1:
        return None
    mixture = GaussianMixture(n_states, random_state=seed).fit(x)
    output = hmm.GaussianOutputModel(
        n_states, mixture.means_.ravel(), np.sqrt(mixture.covariances_.ravel())
    )
    start = hmm.HiddenMarkovModel(0.99 * np.eye(n_states) + 0.01 / n_states, output)
    model = hmm.MaximumLikelihoodHMM(start, lagtime=1, maxit=200).fit_fetch([x[:, 0].copy()])
    walks, output = _walks(model.transition_model, shape, seed), model.output_model
    noise = np.random.default_rng(seed).standard_normal(shape)
    return (output.means[walks] + output.sigmas[walks] * noise)[..., None]


def _walks(model, shape, seed):
    return np.array([model.simulate(shape[1], seed=1000 * seed + i) for i in range(shape[0])])


def gru(x, shape, seed):
    """A 32-unit GRU with a three-Gaussian mixture for each increment, trained by likelihood."""
    torch.manual_seed(seed)
    mean, scale, n_columns = x.mean(axis=0), x.std(axis=0), x.shape[1]
    z = torch.tensor((x - mean) / scale, dtype=torch.float32)
    unit = z.diff(dim=0).std(dim=0)
    cell, head = torch.nn.GRU(2 * n_columns, 32), torch.nn.Linear(32, 9 * n_columns)

    def mixture(values, before, state=None):
        hidden, state = cell(torch.cat([values, (values - before) / unit], dim=-1), state)
        logits, centres, log_widths = head(hidden).unflatten(-1, (3, n_columns, 3)).unbind(-3)
        return logits, centres, log_widths.clamp(-7, 3).exp(), state

    optimiser = torch.optim.Adam([*cell.parameters(), *head.parameters()])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=400)
    for _ in range(400):
        window = z[torch.arange(42)[:, None] + torch.randint(len(z) - 42, (64,))]
        logits, centres, widths, _ = mixture(window[1:-1], window[:-2])
        steps = ((window[2:] - window[1:-1]) / unit)[..., None]
        terms = logits.log_softmax(-1) - widths.log() - ((steps - centres) / widths) ** 2 / 2
        optimiser.zero_grad()
        (-terms[8:].logsumexp(-1).mean()).backward()
        torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 1.0)
        optimiser.step()
        schedule.step()

    paths, low, high = [], z.amin(dim=0), z.amax(dim=0)
    now = before = z[torch.randint(len(z), (1, shape[0]))]
    state = None
    with torch.inference_mode():
        for _ in range(shape[1]):
            logits, centres, widths, state = mixture(now, before, state)
            chosen = (logits - torch.empty_like(logits).exponential_().log()).argmax(-1, True)
            step = (centres + widths * torch.randn_like(widths)).gather(-1, chosen)[..., 0]
            before, now = now, (now + unit * step).clamp(low, high)
            paths.append(now[0])
    return mean + scale * torch.stack(paths, dim=1).numpy()
