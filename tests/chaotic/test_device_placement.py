"""Device placement with no card: tensors that claim another device, but compute on the CPU.

Meta and fake tensors cannot run a neighbour search, whose shapes depend on values. These hold
values, and refuse what CUDA refuses: mixing with host tensors, and reading without a copy.
"""

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.neighbors import KNeighborsTransformer
from torch._dynamo.trace_rules import get_torch_obj_rule_map
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rctorch.embedding import (
    PRESETS,
    ChaoticEmbedding,
    LabelledNetwork,
    Settings,
    _model,
    _readouts,
)

CARD = torch.device("meta")


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=CARD
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run(operation, args, kwargs or {})

    def numpy(self, force=False):
        assert force, "numpy() on a card's tensor"
        return self.held.numpy()

    def tolist(self):
        return self.held.tolist()


def run(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    on_card = any(isinstance(tensor, OnCard) for tensor in tensors)
    on_host = any(tensor.ndim and not isinstance(tensor, OnCard) for tensor in tensors)
    assert not (on_card and on_host) or "copy_" in str(operation), f"{operation} mixes devices"
    # What torch.use_deterministic_algorithms refuses on a card.
    unrepeatable = operation is torch.ops.aten.median.dim or (
        operation is torch.ops.aten.cumsum.default and args[0].is_floating_point()
    )
    assert not (on_card and unrepeatable), f"{operation} is not deterministic"
    leaves_host = on_card or kwargs.get("device") == CARD
    assert not (leaves_host and any(tensor.is_sparse for tensor in tensors)), "cuSPARSE"
    if kwargs.get("device") is not None:
        on_card, kwargs = kwargs["device"] == CARD, kwargs | {"device": torch.device("cpu")}
    held_args, held_kwargs = tree_map_only(OnCard, lambda tensor: tensor.held, (args, kwargs))
    result = operation(*held_args, **held_kwargs)
    if operation._schema.is_mutable and args and result is held_args[0]:
        return args[0]
    return tree_map_only(torch.Tensor, OnCard, result) if on_card else result


class Card(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return run(operation, args, kwargs or {})


@pytest.fixture
def card(monkeypatch):
    """torch.tensor and new_tensor skip the dispatcher, so they are sent through the host."""
    tensor = torch.tensor

    def moved(data, dtype=None, device=None):
        return tensor(data, dtype=dtype).to(device)

    # torch.compile lists torch's functions once, and must not meet the replacement then.
    get_torch_obj_rule_map()
    monkeypatch.setattr(torch, "tensor", moved)
    monkeypatch.setattr(OnCard, "new_tensor", lambda self, data: moved(data, self.dtype, CARD))
    return Card()


def test_the_stand_in_refuses_what_a_card_would(card):
    with card, pytest.raises(AssertionError, match="mixes devices"):
        torch.ones(2, device=CARD) + torch.ones(2)


@pytest.mark.parametrize(
    ("options", "n_columns"),
    [
        ({}, 5),
        ({"output": "trajectories"}, 200),
        ({"neighbors": KNeighborsTransformer()}, 40),
        ({"geometry": "spatial"}, 3),
        ({"sparse": True}, 40),
        ({"sparse": True, "n_components": None, "metric": "correlation"}, 40),
        ({"metric": "precomputed", "start": "random"}, 5),
        ({"filtration": None, "kernel": "power", "coupling_matrix": np.diag([1, 0, 0])}, 5),
        ({"oscillator": "rossler", "metric": "cosine"}, 5),
        (PRESETS["eeg"], 40),
        (PRESETS["proteins"] | {"scales": 2, "coupling": 1.0}, 3),
    ],
)
def test_the_embedding_stays_on_its_device(options, n_columns, card, monkeypatch):
    monkeypatch.setattr(_model, "_FITS_THE_CACHE", 10)
    X = make_blobs(70, n_columns, random_state=0)[0]
    X[:, 0] *= 50 if n_columns == 5 else 1
    options = options | {"n_steps": 2}
    neighbors = options.pop("neighbors", None)
    rows = cdist(X, X[:60]) if options.get("metric") == "precomputed" else X
    rows = scipy.sparse.csr_array(rows) if options.pop("sparse", False) else rows

    def features(device):
        model = ChaoticEmbedding(Settings(**options), device=device)
        trained = model.fit(rows[:60], neighbors)()
        model.graphs(rows)
        restored = ChaoticEmbedding.from_state(model.state(), device)
        return torch.cat([trained, restored.transform(rows[60:])])

    expected = features("cpu")
    with card:
        found = features(CARD)
    np.testing.assert_allclose(found.held, expected, atol=1e-3)


@pytest.mark.parametrize(("n_labels", "sparse"), [(8, False), (40, False), (40, True)])
def test_the_classifier_stays_on_its_device(n_labels, sparse, card, monkeypatch):
    monkeypatch.setattr(_readouts, "_N_TREES", 5)
    X, y = make_blobs(70, 40, cluster_std=6, random_state=0)
    rows = scipy.sparse.csr_array(X) if sparse else X
    classes = np.where(np.arange(60) < n_labels, y[:60], -1)

    def probabilities(device):
        network = LabelledNetwork()
        trained = network.fit(rows[:60], classes, Settings(scales=(5,), n_steps=2), device=device)
        return torch.cat([trained, network(rows[60:])])

    expected = probabilities("cpu")
    with card:
        found = probabilities(CARD)
    np.testing.assert_allclose(found.held, expected, atol=1e-3)
