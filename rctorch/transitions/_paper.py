"""The settings with which Lin, Lu, Di and Tang (2024) ran their white-noise examples."""

from typing import Any

_COLUMNS = ("n_units", "input_scaling", "degree", "spectral_radius", "leak_rate", "ridge", "dt")
_METHOD = {"noise": "pooled", "variant": "paper", "self_check": False}


def _example(*values: float, noise_scale: float = 1.0) -> dict[str, Any]:
    return dict(zip(_COLUMNS, values, strict=True)) | {"noise_scale": noise_scale} | _METHOD


# With no bias the learned map is odd, so a tilted well needs one model for each direction.
PAPER_SETTINGS: dict[str, dict[str, Any]] = {
    "double well": _example(800, 4.0, 4.0, 1.26e-3, 0.2, 1e-8, 0.01, noise_scale=1.1),
    "tilted well, up": _example(800, 4.2, 4.0, 1.18e-3, 0.18, 1e-8, 0.01),
    "tilted well, down": _example(800, 3.8, 4.0, 1.26e-3, 0.25, 1e-8, 0.01),
    "2D gradient": _example(1200, 1.5, 2.0, 1.7e-3, 0.36, 1e-7, 0.002),
    "2D non-gradient": _example(1200, 1.0, 2.2, 1.78e-3, 0.3, 1e-7, 0.002),
    "2D tilted gradient, up": _example(1200, 1.6, 3.6, 1.5e-3, 0.58, 1e-7, 0.002),
    "2D tilted gradient, down": _example(1200, 1.5, 3.5, 1.2e-3, 0.64, 1e-7, 0.002),
    "2D tilted non-gradient, up": _example(1200, 1.1, 3.0, 0.9e-3, 0.52, 1e-7, 0.001),
    "2D tilted non-gradient, down": _example(1200, 1.3, 3.0, 0.9e-3, 0.6, 1e-7, 0.001),
    "tristable": _example(1200, 1.0, 2.8, 1.73e-3, 0.45, 1e-6, 0.001),
    "talin": _example(800, 0.04, 1.8, 0.022, 0.22, 1e-6, 1.0),
}
