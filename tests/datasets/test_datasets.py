import hashlib
import io
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from scipy.io import savemat

from rctorch import datasets
from rctorch.datasets import _download, _proteins


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serve given bytes on loopback in place of a pinned file, with an empty cache."""
    root = tmp_path / "served"
    root.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(_download, "HOST", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(_proteins, "PROTEIN_DATA_BANK", _download.HOST)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("RCTORCH_DATA", str(tmp_path / "cache"))

    def publish(name, content):
        source = _download.SOURCES[name]._replace(sha256=hashlib.sha256(content).hexdigest())
        monkeypatch.setitem(_download.SOURCES, name, source)
        path = root / source.repository / source.path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    yield publish
    server.shutdown()
    server.server_close()


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["talin", "lorenz63_forced"])
def test_downloads_once_and_then_serves_the_cache(publish, name):
    served = publish(f"series/{name}.npy", written(lambda file: np.save(file, [1.0, 2.0])))
    fetch = getattr(datasets, f"fetch_{name}")
    assert fetch().data.tolist() == [1, 2]
    served.unlink()
    assert fetch().data.tolist() == [1, 2]
    assert "doi:" in fetch().credit


def test_a_download_with_another_checksum_is_refused_and_not_kept(publish, tmp_path):
    publish("series/ion_channel.csv", b"1\n2\n").write_bytes(b"1\n3\n")
    with pytest.raises(ValueError, match="hash"):
        datasets.fetch_ion_channel()
    assert not list((tmp_path / "cache" / "series").iterdir())


def test_a_damaged_cache_is_replaced(publish, tmp_path):
    publish("series/ion_channel.csv", b"\xef\xbb\xbf-0.5\r\n2\r\n")
    datasets.fetch_ion_channel()
    (tmp_path / "cache" / "series" / "ion_channel.csv").write_bytes(b"7\n")
    assert datasets.fetch_ion_channel().data.tolist() == [-0.5, 2]


def test_a_failed_download_names_the_remedy(publish):
    with pytest.raises(OSError, match=r"404.*RCTORCH_DATA.*series/talin\.npy"):
        datasets.fetch_talin()


def test_ngrip_runs_forward_in_time_with_gaps(publish):
    publish("series/ngrip.csv", "# “a, b”\n\nAge_BP,Na,Ca\n10,1,\n20,,1\n30,2,10\n".encode())
    ngrip = datasets.fetch_ngrip()
    np.testing.assert_allclose(ngrip.data, [-np.log(10), 0, np.nan])
    assert ngrip.age.tolist() == [30, 20, 10]


def test_tables_have_one_row_per_sample(publish):
    def write_zip(file):
        with zipfile.ZipFile(file, "w") as archive:
            for name, text in [
                ("E_S/1.txt", "5\r\n6"),
                ("A_Z/1.txt", "1\n2"),
                ("C_N/1.TXT", "3 4"),
            ]:
                archive.writestr(name, text)

    publish("features/bonn_eeg.zip", written(write_zip))
    eeg = datasets.fetch_bonn_eeg("EC")
    assert (eeg.data.tolist(), eeg.target.tolist()) == ([[3, 4], [5, 6]], ["C", "E"])
    with pytest.raises(ValueError, match="sets must be"):
        datasets.fetch_bonn_eeg("BZ")

    publish("features/chu_expression.txt", b"1\t2\t3\n4\t5\t6\n")
    publish("features/chu_time.txt", b"0\t0.5\n12\t0.7\n96\t0.1\n")
    chu = datasets.fetch_chu()
    assert (chu.data.tolist(), chu.target.tolist()) == ([[1, 4], [2, 5], [3, 6]], [0, 12, 96])

    arrays = {"X": np.arange(2048.0).reshape(2, 1024), "Y": [[1], [2]]}
    publish("features/coil20.mat", written(lambda file: savemat(file, arrays)))
    coil = datasets.fetch_coil20()
    assert (coil.images[1, 1, 0], coil.target.tolist()) == (1025, [1, 2])


def test_the_protein_benchmark_is_fetched_file_by_file(publish, tmp_path, monkeypatch):
    contents = {"1ABA": b"first", "2XYZ": b"second"}
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    (registry := tmp_path / "list").write_text(
        "# \n1ABA {1ABA}\n2XYZ {2XYZ} small".format(**digests)
    )
    monkeypatch.setattr(_proteins, "_REGISTRY", registry)
    (served := tmp_path / "served" / _proteins._BENCHMARK / "datasets" / "365").mkdir(parents=True)
    (served / "1ABA_CA_A2.pdb").write_bytes(b"first")
    (served / "2XYZ_CA_A2.pdb").write_bytes(b"altered")
    with pytest.raises(ValueError, match="hash"):
        datasets.fetch_bfactor364()
    (served / "1ABA_CA_A2.pdb").unlink()  # the next call goes on where that one stopped
    (served / "2XYZ_CA_A2.pdb").write_bytes(b"second")
    found = datasets.fetch_bfactor364()
    assert {n: p.read_bytes() for n, p in zip(found.names, found.paths, strict=True)} == contents
    assert found.subsets == {"small": ["2XYZ"], "medium": [], "large": []}


def test_an_entry_of_the_protein_data_bank_is_fetched_by_its_code(publish, tmp_path):
    for suffix in ("pdb", "cif"):
        (tmp_path / "served" / f"1CLL.{suffix}").write_text(suffix)
    assert datasets.fetch_structure("1cll").read_text() == "cif"
    assert datasets.fetch_structure("1CLL.pdb").read_text() == "pdb"
    with pytest.raises(ValueError, match="a code such as"):
        datasets.fetch_structure("calmodulin")


@pytest.mark.real_data
def test_the_real_proteins_match_their_checksums():
    found = datasets.fetch_bfactor364()
    assert [len(names) for names in (found.paths, *found.subsets.values())] == [364, 30, 36, 34]


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "shape", "n_classes"),
    [
        ("talin", (130_000,), 0),
        ("lorenz63_forced", (100_000,), 0),
        ("ion_channel", (10_001,), 0),
        ("ngrip", (4985,), 0),
        ("bonn_eeg", (500, 4097), 5),
        ("coil20", (1440, 1024), 20),
        ("chu", (758, 100), 6),
    ],
)
def test_real_files_match_their_checksums_and_descriptions(name, shape, n_classes):
    found = getattr(datasets, f"fetch_{name}")()
    assert found.data.shape == shape
    assert np.isnan(found.data).sum() == (13 if name == "ngrip" else 0)
    assert len(set(found.get("target", []))) == n_classes
