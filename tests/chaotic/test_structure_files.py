"""read_calpha and write_bfactors, on files as users hold them."""

import gzip
import os
from pathlib import Path

import gemmi
import numpy as np
import pytest

from rctorch.proteins import read_calpha, write_bfactors


def atom(name, residue, chain, number, x, b, *, record="ATOM", alt=" ", code=" ", occupancy=1.0):
    element = "CA" if residue == "CA" else name[0]
    name = f"{name:<4}" if residue == "CA" else f" {name:<3}"
    return (
        f"{record:<6}SERIA {name}{alt}{residue:>3} {chain}{number:>4}{code}   "
        f"{x:8.3f}{1:8.3f}{2:8.3f}{occupancy:6.2f}{b:6.2f}          {element:>2}"
    )


def numbered(lines):
    return [line.replace("SERIA", f"{i + 1:>5}") for i, line in enumerate(lines)]


HEADER = "HEADER    TEST PROTEIN                            01-JAN-00   0XXX"
ATOMS = numbered(
    [
        atom("N", "ALA", "A", 1, -1.4, 9),
        atom("CA", "ALA", "A", 1, 0, 10),
        atom("CA", "SER", "A", 2, 3.6, 99, alt="A", occupancy=0.3),
        atom("CA", "SER", "A", 2, 3.8, 11, alt="B", occupancy=0.7),
        atom("CA", "GLY", "A", 2, 7.6, 12, code="A"),
        atom("CA", "MSE", "A", 3, 11.4, 13, record="HETATM"),
        atom("CA", "LYS", "B", 1, 30, 14),
        atom("CA", "PRO", "B", 2, 33.8, 15),
        atom("CA", "CA", "B", 101, 37, 50, record="HETATM"),
        atom("CA", "GLU", "B", 102, 60, 51, record="HETATM"),
        atom("O", "HOH", "B", 103, 70, 52, record="HETATM"),
    ]
)
TEXT = "\n".join([HEADER, *ATOMS, "END", ""])
X = [0, 3.8, 7.6, 11.4, 30, 33.8]
MOVED = [line.replace("   1.000   2.000", "   5.000   5.000") for line in ATOMS]


def as_cif():
    structure = gemmi.read_pdb_string(TEXT)
    structure.setup_entities()
    return structure.make_mmcif_document().as_string()


FORMS = {
    "plain.pdb": TEXT.encode(),
    "crlf.pdb": TEXT.replace("\n", "\r\n").encode(),
    "pasted.pdb": TEXT.replace(" ", "\xa0").encode(),
    "nul.pdb": TEXT.replace("\n", "\0\n").encode(),
    "no_header.pdb": "\n".join(ATOMS).encode(),
    "marked.pdb": "\n".join(ATOMS[1:]).encode("utf-8-sig"),
    "no_elements.pdb": "\n".join(line[:66] for line in ATOMS).encode(),
    "left_aligned.pdb": "\n".join(
        line[:66].replace("  CA ", " CA  ", 1) for line in ATOMS
    ).encode(),
    "models.pdb": "\n".join(
        ["MODEL        1", *ATOMS, "ENDMDL", "MODEL        2", *MOVED, "ENDMDL"]
    ).encode(),
    "zipped.pdb.gz": gzip.compress(TEXT.encode()),
    "pdb0xxx.ent": TEXT.encode(),
    "plain.cif": as_cif().encode(),
    "crlf.cif": as_cif().replace("\n", "\r\n").encode(),
    "ZIPPED.CIF.GZ": gzip.compress(as_cif().encode()),
}


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source.pdb").write_text(TEXT)
    return tmp_path / "source.pdb"


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_residues(name, tmp_path):
    (tmp_path / name).write_bytes(FORMS[name])
    protein = read_calpha(tmp_path / name)
    np.testing.assert_allclose(protein.xyz, [[x, 1, 2] for x in X])
    assert protein.b.tolist() == [10, 11, 12, 13, 14, 15]
    assert protein.residues.tolist() == ["ALA", "SER", "GLY", "MSE", "LYS", "PRO"]
    assert "".join(protein.chains) == "AAAABB"
    assert protein.numbers.tolist() == [1, 2, 2, 3, 1, 2]
    assert protein.insertion_codes.tolist() == ["", "", "A", "", "", ""]


def test_chains_can_be_chosen(source):
    assert read_calpha(source, "B").b.tolist() == [14, 15]
    assert len(read_calpha(str(source), ["B", "A"])) == 6
    with pytest.raises(ValueError, match=r"\['A', 'B'\]; got \['C'\]"):
        read_calpha(source, "C")


def test_repeated_residue_numbers_keep_the_files_order(tmp_path):
    lines = [atom("CA", "ALA", "A", number, 3.8 * i, i) for i, number in enumerate([1, 2, 1, 2])]
    (tmp_path / "joined.pdb").write_text("\n".join(numbered(lines)))
    assert read_calpha(tmp_path / "joined.pdb").b.tolist() == [0, 1, 2, 3]
    write_bfactors(tmp_path / "joined.pdb", [5, 6, 7, 8], tmp_path / "new.pdb")
    assert sorted(read_calpha(tmp_path / "new.pdb").b) == [5, 6, 7, 8]


def test_a_file_with_no_b_factor_column_gives_a_flat_profile(tmp_path):
    (tmp_path / "short.pdb").write_text("\n".join(line[:54] for line in ATOMS))
    protein = read_calpha(tmp_path / "short.pdb")
    assert len(protein) == 6
    assert np.ptp(protein.b) == 0


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("water.pdb", "\n".join([HEADER, ATOMS[-3], ATOMS[-1]]), "holds no protein"),
        ("empty.pdb", "", "holds no protein|cannot be read"),
        ("page.pdb", "<html>404 Not Found</html>", "holds no protein|cannot be read"),
        ("plain.pdb.gz", TEXT, "cannot be read"),
        ("cut.cif", as_cif()[:-40], "cannot be read"),
    ],
)
def test_a_file_with_no_protein_is_named(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=f"{name}.*({message})"):
        read_calpha(tmp_path / name)


@pytest.mark.parametrize("name", ["out.pdb", "out.cif", "out.pdb.gz", "out.cif.gz"])
def test_predictions_are_written_for_whole_residues(name, source, tmp_path):
    values = np.arange(6) + 20.5
    write_bfactors(source, values, tmp_path / name)
    written = read_calpha(tmp_path / name)
    np.testing.assert_allclose(written.b, values)
    np.testing.assert_allclose(written.xyz[:, 0], X)
    atoms = [found.atom.b_iso for found in gemmi.read_structure(str(tmp_path / name))[0].all()]
    assert atoms == [20.5, 20.5, 21.5, 21.5, 22.5, 23.5, 24.5, 25.5, 20.5, 20.5, 20.5]


@pytest.mark.parametrize(
    ("values", "name", "message"),
    [
        (np.ones(5), "out.pdb", "6 finite numbers"),
        (np.full(6, 1e4), "out.pdb", "write .cif"),
        (np.ones(6), "out.txt", "must end in"),
        (np.ones(6), "source.pdb", "new name"),
    ],
)
def test_a_refused_write_loses_nothing(values, name, message, source):
    with pytest.raises(ValueError, match=message):
        write_bfactors(source, values, source.with_name(name))
    assert list(source.parent.iterdir()) == [source]
    assert source.read_text() == TEXT


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "count"),
    [("1CLL.pdb", 144), ("1A2Y.pdb", 352), ("1A8O.pdb", 70), ("1A8O.cif", 70), ("1LCD.pdb", 51)],
)
def test_protein_data_bank_entries(name, count):
    path = Path(os.environ["RCTORCH_DATA"], "proteins", "structures", name)
    if not path.exists():
        pytest.skip("the data folder has no structures")
    assert len(read_calpha(path)) == count
