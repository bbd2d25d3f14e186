"""The embedding of a saved model of format 1, which held nested dicts."""

from typing import Any

import torch

from rctorch.embedding._model import ChaoticEmbedding
from rctorch.embedding._rows import HeldRows, sparse_tensor
from rctorch.embedding._settings import Settings


def state_from_format_1(old: dict[str, Any]) -> dict[str, torch.Tensor]:
    """The ``state_dict`` of the ``ChaoticEmbedding`` that was saved as ``old``.

    Parameters
    ----------
    old : dict
        What a file of format 1 holds under "embedding".

    Returns
    -------
    dict of tensors
    """
    model = ChaoticEmbedding(Settings(**old["settings"]), old["seed"])
    model.states = torch.stack([level["states"] for level in old["levels"]])
    model.levels = [(level["largest_degree"], level["substeps"]) for level in old["levels"]]
    model.kept_rows, space = torch.from_numpy(old["kept_rows"]), dict(old["space"])
    projection, points = space.pop("projection"), space["points"]
    space["points"] = HeldRows(sparse_tensor(*points) if isinstance(points, tuple) else points)
    space |= {"center": projection["center"], "axes": projection["axes"]}
    for part, values in [
        (model, {name: old[name] for name in ("n_training_rows", "start_map", "feature_means")}),
        (model.wiring, old["wiring"]),
        (model.wiring.space, space | {"surface": "unit" if projection["reduced"] else "flat"}),
    ]:
        for name, value in values.items():
            if value is not None:
                setattr(part, name, value)
    return model.state()
