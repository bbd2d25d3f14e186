"""read_calpha and write_bfactors, on files as users hold them."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest

from rctorch.proteins import read_calpha, write_bfactors
from rctorch.proteins._residues import standard_letters

gemmi = pytest.importorskip("gemmi")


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
    "coloured.pdb": TEXT.replace("ATOM", "\x1b[01;31m\x1b[KATOM\x1b[m\x1b[K", 2).encode(),
    "indented.pdb": TEXT.replace("\n", "\n    ").encode(),
    "frames.pdb": "\n".join([*ATOMS, "END", *ATOMS, "END"]).encode(),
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
    assert read_calpha(tmp_path / "new.pdb").b.tolist() == [5, 6, 7, 8]


def test_a_file_with_no_b_factor_column_has_no_b_factors(tmp_path):
    (tmp_path / "short.pdb").write_text("\n".join(line[:54] for line in ATOMS))
    protein = read_calpha(tmp_path / "short.pdb")
    assert len(protein) == 6
    assert np.isnan(protein.b).all()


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
        (1e-6 * np.arange(6), "out.pdb", "write .cif"),
        (1 + 1e-7 * np.arange(6), "out.cif", "Standardise"),
        (np.ones(6), "out.txt", "must end in"),
        (np.ones(6), "source.pdb", "new name"),
    ],
)
def test_a_refused_write_loses_nothing(values, name, message, source):
    with pytest.raises(ValueError, match=message):
        write_bfactors(source, values, source.with_name(name))
    assert list(source.parent.iterdir()) == [source]
    assert source.read_text() == TEXT


def peptide(names=("ALA",) * 5, x=0.0, chain="A", step=3.8):
    """Backbone atoms along a line, whose B-factors count the residues."""
    lines = [
        atom(name, residue[:3], chain, i + 1, x + step * i + shift, 10 + i)
        for i, residue in enumerate(names)
        for name, shift in [("N", -1.2), ("CA", 0), ("C", 1.2)]
    ]
    fourth = [residue.ljust(4)[3] for residue in names for _ in range(3)]
    return numbered([f"{a[:20]}{b}{a[21:]}" for a, b in zip(lines, fourth, strict=True)])


def models(*parts):
    return [line for i, part in enumerate(parts) for line in (f"MODEL {i + 1:8}", *part, "ENDMDL")]


def mmcif(without=(), header="", chain="A", b="12.5"):
    row = {
        **{"id": "{i}", "type_symbol": "C", "label_atom_id": "CA", "label_alt_id": "."},
        **{"label_comp_id": "ALA", "label_asym_id": chain, "label_seq_id": "{i}"},
        **{"auth_seq_id": "{i}", "Cartn_x": "{x:.1f}", "Cartn_y": "0", "Cartn_z": "0"},
        **{"occupancy": "1", "B_iso_or_equiv": b},
    }
    row = {tag: value for tag, value in row.items() if tag not in without}
    rows = [" ".join(row.values()).format(i=i, x=3.8 * i) for i in (1, 2, 3)]
    return ["data_a", header, "loop_", *(f"_atom_site.{tag}" for tag in row), *rows]


@pytest.fixture
def write(tmp_path):
    def write(lines, name="a.pdb"):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return tmp_path / name

    return write


X_RAY = "EXPDTA    X-RAY DIFFRACTION"
FIRST, SECOND = peptide(), peptide(x=50)


@pytest.mark.parametrize("target", ["out.pdb", "out.cif"])
@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("joined.pdb", [*FIRST, *SECOND]),
        ("ter.pdb", [*FIRST, "TER", *SECOND, "TER", "END"]),
        ("cat.pdb", [HEADER, *FIRST, "END", HEADER, *SECOND, "END"]),
        ("assembly.pdb1", models(FIRST, SECOND)),
        ("assembly.pdb", [X_RAY, *models(FIRST, SECOND)]),
    ],
)
def test_copies_that_share_names_are_all_kept_in_order(name, lines, target, write):
    source = write(lines, name)
    write_bfactors(source, np.arange(10), source.with_name(target))
    for protein in read_calpha(source), (written := read_calpha(source.with_name(target))):
        np.testing.assert_allclose(protein.xyz[:, 0], np.add.outer([0, 50], 3.8 * np.r_[:5]).flat)
        assert protein.numbers.tolist() == [1, 2, 3, 4, 5] * 2
    assert written.b.tolist() == list(range(10))
    atoms = gemmi.read_structure(str(source.with_name(target)))[0].all()
    assert sorted(found.atom.b_iso for found in atoms) == np.arange(10).repeat(3).tolist()


@pytest.mark.parametrize(
    "lines",
    [
        [X_RAY, *models(FIRST, peptide(x=0.3))],
        ["EXPDTA    SOLUTION NMR", *models(FIRST, SECOND)],
        [*FIRST, "END", *peptide(x=50, step=3.7), "END"],
    ],
    ids=["ensemble refinement", "NMR", "frames that drift"],
)
def test_other_states_of_one_molecule_are_no_subunits(lines, write):
    np.testing.assert_allclose(read_calpha(write(lines)).xyz[:, 0], 3.8 * np.arange(5))


@pytest.mark.parametrize("target", ["out.pdb", "out.cif"])
def test_names_of_four_letters_are_read_and_written_whole(target, write):
    names = ["NMET", "LYSH", "ALA", "HISD", "CGLY"]
    source = write(peptide(names))
    write_bfactors(source, np.arange(5), source.with_name(target))
    for path in source, source.with_name(target):
        assert read_calpha(path, "A").residues.tolist() == names


def test_a_chains_name_of_two_letters_is_not_taken_for_part_of_a_residues(write):
    protein = read_calpha(write(peptide(["ALAH", "LYSH", "GLYH"])))
    assert (protein.residues.tolist(), set(protein.chains)) == (["ALA", "LYS", "GLY"], {"HA"})


def test_force_field_names_have_their_parents_type():
    names = "HSD HSE HSP HID HIE HIP HISB CYX CYM CYS2 ASH ASPP GLH LYN LYSH NALA CGLY NHIE MSE"
    assert "".join(standard_letters(np.array(names.split()))) == "HHHHHHHCCCDDEKKAGHM"


@pytest.mark.parametrize(
    ("after", "count"),
    [
        (["TER", atom("CA", "ASP", "D", 1, 90, 5)], 5),
        (["TER", atom("CA", "ASP", "A", 401, 90, 5), atom("CA", "ASP", "A", 402, 70, 5)], 5),
        ([atom("CA", "ASP", "A", 401, 90, 5), atom("OXT", "ASP", "A", 401, 92, 5)], 5),
        ([atom("CA", "NMA", "A", 6, 19, 5)], 5),
        ([atom("CA", "ASP", "A", 9, 30, 5), "TER"], 6),
    ],
    ids=["own chain", "after TER", "free end", "cap", "after a gap"],
)
def test_free_amino_acids_are_left_out_and_residues_beyond_a_gap_are_not(after, count, write):
    assert len(read_calpha(write([*FIRST, *numbered(after)]))) == count


@pytest.mark.parametrize(
    "edit",
    [
        lambda line: f"{line[:27]} {line[27:]}",
        lambda line: line[:27] + line[28:],
        lambda line: f"{line[:60]} {line[60:]}",
        lambda line: line.replace(".", ","),
        lambda line: " ".join(line.split()),
        lambda line: line[:63],
        lambda line: f"> {line}",
        lambda line: line + line,
    ],
    ids=["right", "left", "B alone", "commas", "squeezed", "cut", "quoted", "no line end"],
)
def test_a_spoilt_line_is_refused_by_its_number(edit, write):
    with pytest.raises(ValueError, match=r"a\.pdb.*line 5 .*ALA"):
        read_calpha(write([*FIRST[:4], edit(FIRST[4]), *FIRST[5:]]))


@pytest.mark.parametrize("tag", ["id", "type_symbol", "label_alt_id", "auth_seq_id", "occupancy"])
def test_mmcif_columns_that_are_not_needed_may_be_missing(tag, write):
    protein = read_calpha(write(mmcif([tag]), "a.cif"))
    assert (protein.numbers.tolist(), protein.b.tolist()) == ([1, 2, 3], [12.5] * 3)


def test_what_an_mmcif_file_lacks_is_named_or_missing(write):
    for lines in mmcif(["B_iso_or_equiv"]), mmcif(b="?"):
        assert np.isnan(read_calpha(write(lines, "a.cif")).b).all()
    with pytest.raises(ValueError, match=r"lack the column _atom_site\.Cartn_y"):
        read_calpha(write(mmcif(["Cartn_y"]), "a.cif"))
    with pytest.raises(ValueError, match="line 17 has 12,5"):
        read_calpha(write(mmcif(b="12,5"), "a.cif"))


@pytest.mark.parametrize(
    ("lines", "is_predicted"),
    [
        (["TITLE     ALPHAFOLD MONOMER V2.0 PREDICTION FOR A PEPTIDE", *FIRST], True),
        (["TITLE     ESMFOLD V1 PREDICTION FOR INPUT", *FIRST], True),
        (["EXPDTA    THEORETICAL MODEL, MODELLER 10.4", *FIRST], True),
        (mmcif(header="_ma_qa_metric.id 1"), True),
        (
            ["TITLE     A CRYSTAL STRUCTURE THAT TESTS AN ALPHAFOLD PREDICTION", X_RAY, *FIRST],
            False,
        ),
        (mmcif(), False),
        (FIRST, False),
    ],
)
def test_predicted_models_are_recognised(lines, is_predicted, write):
    assert read_calpha(write(lines)).is_predicted == is_predicted


@pytest.mark.parametrize(("name", "size"), [("a.pdb", 1), ("a.pdb", 0.02), ("a.cif", 1e-9)])
def test_small_values_keep_their_resolution(name, size, source):
    values = size * np.random.default_rng(0).random(6)
    write_bfactors(source, values, source.with_name(name))
    np.testing.assert_allclose(read_calpha(source.with_name(name)).b, values, atol=3e-3 * size)


def test_a_long_chain_name_asks_for_mmcif(write):
    source = write(mmcif(chain="A-2"), "a.cif")
    with pytest.raises(ValueError, match=r"A-2.*Write \.cif"):
        write_bfactors(source, [1, 2, 3], source.with_name("out.pdb"))
    write_bfactors(source, [1, 2, 3], source.with_name("out.cif"))
    assert read_calpha(source.with_name("out.cif"), "A-2").b.tolist() == [1, 2, 3]


def test_a_full_disk_leaves_the_old_file_whole(source, monkeypatch):
    def fill_the_disk(_):
        raise OSError("No space left on device")

    (target := source.with_name("out.pdb")).write_text("earlier work")
    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        write_bfactors(source, np.arange(6), target)
    assert target.read_text() == "earlier work" and len(list(source.parent.iterdir())) == 2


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


def frame(xyz, cell, numbers=range(1, 41)):
    lines = [atom("CA", "ALA", "AB"[i >= 30], number, 0, 0) for i, number in enumerate(numbers)]
    lines = [
        f"{line[:30]}{x:8.3f}{y:8.3f}{z:8.3f}{line[54:]}"
        for line, (x, y, z) in zip(numbered(lines), xyz, strict=True)
    ]
    return "\n".join(["CRYST1{:9.3f}{:9.3f}{:9.3f}{:7.2f}{:7.2f}{:7.2f} P 1".format(*cell), *lines])


@pytest.mark.parametrize("cell", [(70, 80, 90, 90, 90, 90), (80, 80, 80, 60, 60, 90)])
@pytest.mark.parametrize("seed", range(5))
def test_a_frame_that_is_wrapped_into_its_box_is_made_whole(tmp_path, cell, seed):
    steps = np.random.default_rng(seed).normal(size=(40, 3))
    whole = (3.8 * steps / np.linalg.norm(steps, axis=1, keepdims=True)).cumsum(axis=0)
    whole -= whole[:30].mean(axis=0)  # on a corner of the box
    box = gemmi.UnitCell(*cell)
    wrapped = [
        box.orthogonalize(box.fractionalize(gemmi.Position(*point)).wrap_to_unit()).tolist()
        for point in whole
    ]
    (tmp_path / "frame.pdb").write_text(frame(wrapped, cell))
    xyz = read_calpha(tmp_path / "frame.pdb").xyz
    np.testing.assert_allclose(xyz - xyz[0], whole - whole[0], atol=0.005)


def test_a_gap_in_a_crystal_that_spans_its_cell_is_left_alone(tmp_path):
    xyz = np.outer(range(40), [0, 3.8, 0])
    xyz[10:, 0] = 30
    text = frame(xyz, (30, 200, 50, 90, 90, 90), [*range(1, 11), *range(31, 61)])
    (tmp_path / "crystal.pdb").write_text(text)
    np.testing.assert_allclose(read_calpha(tmp_path / "crystal.pdb").xyz, xyz, atol=0.001)
