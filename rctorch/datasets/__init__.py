"""Public recordings and tables, downloaded once and checked against pinned checksums.

Files are kept in the folder named by the environment variable ``RCTORCH_DATA``, or else in the
user's cache folder. Files that are already there are served with no network.
"""

from rctorch.datasets._proteins import fetch_bfactor364, fetch_structure
from rctorch.datasets._series import (
    fetch_ion_channel,
    fetch_lorenz63_forced,
    fetch_ngrip,
    fetch_talin,
)
from rctorch.datasets._tables import fetch_bonn_eeg, fetch_chu, fetch_coil20

__all__ = [
    "fetch_bfactor364",
    "fetch_bonn_eeg",
    "fetch_chu",
    "fetch_coil20",
    "fetch_ion_channel",
    "fetch_lorenz63_forced",
    "fetch_ngrip",
    "fetch_structure",
    "fetch_talin",
]
