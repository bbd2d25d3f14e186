"""Where each file comes from, and the one call that fetches it."""

import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote


class Source(NamedTuple):
    repository: str
    path: str
    sha256: str


HOST = "https://raw.githubusercontent.com"

_NIT_RC = "Machine-learning-and-complex-systems/NIT-RC/f7e7092b87b9da4ccff6cd12110a7cf9cfb34d63"
_SCODE = "hmatsu1226/SCODE/d481cd807b9b44e8148d540cdac15cbcae159478"

SOURCES = {
    "series/talin.npy": Source(
        _NIT_RC,
        "data/real data of protein folding/datafordistribution.npy",
        "4e011509a5fb71c85178da0a2242676b14760bdbd552766c62fc70e927dbced1",
    ),
    "series/lorenz63_forced.npy": Source(
        _NIT_RC,
        "data/fast Fourier transform/lorenz.npy",
        "91768e5d1f437cd0ee27190115440fc736ebc09ff233e771f96b034eed878f43",
    ),
    "series/ion_channel.csv": Source(
        "RichardBJ/Deep-Channel/230d134fcd93ad19fcd01686b6e0e0bd8e3fecd6",
        "Random datasets/raw unseen biological data.csv",
        "8e99d273da85fa5c48ce5982445a0868e284bdfc78719f66f0d737d7cd0f48e0",
    ),
    "series/ngrip.csv": Source(
        "terhardt/DO-progression/7ac2cdd5fb5ea48a66edb4fffd44285d607b1027",
        "data/NGRIP_10yr.csv",
        "0e92d2bc9c2208bbaa71e275811aee8ae2b03d66bacc5fde6a2dbe2639b8eb15",
    ),
    "features/bonn_eeg.zip": Source(
        "RYH2077/EEG-Epilepsy-Datasets/185859ab48bc701c9a10f6bb2b5f76d8e28e4003",
        "Bonn EEG dataset.zip",
        "f4c2dc52fd5320d4404fcbc6ecb9db69a4a7e408df4e3d5456530343dbcb75ad",
    ),
    "features/coil20.mat": Source(
        "jundongl/scikit-feature/48cffad4e88ff4b9d2f1c7baffb314d1b3303792",
        "skfeature/data/COIL20.mat",
        "4595ebdda07f47b0eb014fcfaddc22b452f9aed9c1d9261a0d5bc336c1ee1344",
    ),
    "features/chu_expression.txt": Source(
        _SCODE, "data3/data.txt", "88504a2db6479ec66baf5051fdda9cb8a1a781d03a352b3df1268a140e6cad36"
    ),
    "features/chu_time.txt": Source(
        _SCODE, "data3/time.txt", "fc90b73fafa062fec479a499b6486725f9b2a4df58b3ed595c92824e88761d1f"
    ),
}


def fetch_file(name: str, source: Source | None = None) -> Path:
    """The local copy of a file that is pinned to a commit, by default in ``SOURCES``."""
    source = source or SOURCES[name]
    return retrieve(f"{HOST}/{source.repository}/{quote(source.path)}", source.sha256, name)


def retrieve(url: str, sha256: str | None, name: str) -> Path:
    """The file ``name`` in the cache, downloaded if it is absent or fails its checksum."""
    import pooch

    target = Path(os.environ.get("RCTORCH_DATA") or pooch.os_cache("rctorch")).expanduser() / name
    try:
        return Path(pooch.retrieve(url, sha256, fname=target.name, path=target.parent))
    except OSError as error:
        raise OSError(
            f"{target} is missing or damaged, and downloading it failed: {error}. Save {url} "
            f"there yourself, or set RCTORCH_DATA to a folder that is writable or holds {name}."
        ) from error
