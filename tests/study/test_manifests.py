"""Manifests as coordinators keep them, and the tables that carry their columns."""

import datetime
import logging
import re

import openpyxl
import pytest

import wsi_engine
from tests.study.lab import COLORS
from tests.support import rows
from wsi_engine import InputError
from wsi_engine.cli import main
from wsi_engine.study.figures import cap_bin
from wsi_engine.study.manifest import read_manifest


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8", **columns):
        (tmp_path / "a.csv").write_text(text, encoding)
        return read_manifest(tmp_path / "a.csv", columns).rows

    return read_text


@pytest.mark.parametrize(
    "header",
    [
        "slide,case,block,thickness_mm,exclude",
        "Scan file,Accession #,Cassette,Slice (mm),Omit",
        "FileName,CaseID,Block No.,Slice thickness (mm),Exclude (yes/no)",
        "SLIDE_ID,Accession No,cassette id,Thickness,Reason for exclusion",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_usual_headings_and_encodings(read, header, encoding):
    text = f"Study 7\n\n{header}\na;Müller;A;3,5 mm;\n;;;mm\nb.scn;MÜLLER;;;Samenblase – links\nTotal;;;3,5".replace(
        header, header.replace(",", ";")
    )
    first, second = read(text.replace(";", "\t") if encoding == "utf-16" else text, encoding)
    assert (first.slide, first.case, first.block, first.thickness_mm, first.exclude) == ("a", "Müller", "A", 3.5, "")
    assert (second.case, second.exclude, second.carried) == ("Müller", "Samenblase – links", {})


def test_other_headings_are_mapped_by_an_option(read):
    with pytest.raises(InputError, match=r"'Objektträger', 'Fall'.*--column"):
        read("Objektträger,Fall\na,1")
    (row,) = read("Objektträger,Fall,Block\na,1,x", Objektträger="slide", fall="case", Block="other")
    assert (row.slide, row.case, row.block, row.carried) == ("a", "1", "", {"Block": "x"})


@pytest.mark.parametrize(
    ("columns", "cells", "verdict"),
    [
        *(("exclude", cell, "") for cell in ("keep", "–", "FALSO", "No.", "n/a", "0")),
        *(("exclude", cell, cell) for cell in ("yes", "x", "✓", "lymph node", "no prostate")),
        ("exclude,reason for exclusion", "yes,node", "node"),
        ("include", "yes", ""),
        ("include", "no", "not included"),
        ("exclude", "maybe?", None),
        ("include", "node", None),
        ("include", "", None),
        ("exclude,reason for exclusion", "no,node", None),
    ],
)
def test_what_excludes_a_slide(read, columns, cells, verdict):
    if verdict is None:
        with pytest.raises(InputError, match="line 2"):
            read(f"slide,case,{columns}\na,1,{cells}")
    else:
        assert read(f"slide,case,{columns}\na,1,{cells}")[0].exclude == verdict


@pytest.mark.parametrize(
    ("row", "cause"),
    [("/,1,3", "name of its file"), ("a,1,4 µm", "thickness"), ("a,1.23E+11,3", "as text"), ("a,,3", "no case")],
)
def test_a_bad_row_gets_a_message(read, row, cause):
    with pytest.raises(InputError, match=cause):
        read(f"slide,case,thickness\n{row}")


def test_a_workbooks_numbers_are_read_as_shown_or_refused(tmp_path):
    def cases(*cells):
        book = openpyxl.Workbook()
        book.active.append(["Read me"])
        sheet = book.create_sheet()
        sheet.append(["slide", "case"])
        for number, (value, shown) in enumerate(cells):
            sheet.append([f"a{number}", value])
            sheet.cell(number + 2, 2).number_format = shown
        book.save(tmp_path / "a.xlsx")
        return [row.case for row in read_manifest(tmp_path / "a.xlsx").rows]

    assert cases((7, "0000"), (20.1, "General"), (20.1, "0.00"), (17, "General")) == ["0007", "20.1", "20.10", "17"]
    for cell in ((7, '"S"0000'), (datetime.date(2020, 1, 20), "d-mmm")):
        with pytest.raises(InputError, match=r"line 2.*as text"):
            cases(cell)


def test_weekly_sheets_add_up_and_the_run_says_what_it_understood(lab, caplog):
    caplog.set_level(logging.INFO)
    lab.scan("a.scn", 100), lab.scan("b.scn", 0), (lab.slides / "node.scn").touch()
    lab.run(manifest=lab.sheet("Scan file,Accession #,Omit,Study ID\na,P1,,=S1\nb,P1,,=S1\nnode,P1,node,"))
    assert "excludes 1 for 'node'" in caplog.text
    assert "'Omit' as exclude. It only carries along 'Study ID'" in caplog.text
    for name in ("a.scn", "b.scn", "node.scn"):
        lab.delete(name)
    lab.scan("a.scn", 20)
    lab.run(manifest=lab.sheet("slide,case\na,P2\nc,p2"))
    lab.has(P1=50, P2=None)
    lab.scan("c.scn", 40), lab.run()
    lab.has(P1=50, P2=30)
    lab.run(manifest=lab.sheet("slide,case\na,P1\nb,P1\nnode,P1\na,P2\nc,P2", "all.csv"))
    lab.has(P1=50, P2=30)
    assert [row["Study ID"] for row in rows(lab.out / "cases.csv")] == ["'=S1", ""]
    assert [row["Study ID"] for row in rows(lab.out / "slides.csv")] == ["'=S1", "'=S1", "", "", ""]


def test_a_row_follows_its_slide_and_a_rescan_takes_it_over(lab):
    lab.scan("a.scn", 100), lab.scan("b.scn", 0)
    sheet = lab.sheet("slide,case,block\na,P1,A\nb,P1,B")
    lab.run(manifest=sheet), lab.move("a.scn", "first.scn"), lab.run(manifest=sheet)
    lab.has(P1=50)
    lab.delete("b.scn"), lab.scan("b_rescan.scn", 20), lab.run()
    lab.has(P1=None, **{"in": None})
    lab.resolve("P1", "replaced")
    assert [slide.block for slide in lab.run(manifest=sheet).slides] == ["B", "B", "A"]
    lab.has(P1=60)


def test_a_misspelt_row_is_withdrawn_by_the_corrected_sheet_or_by_the_users_word(lab):
    lab.with_two_cases()
    assert [slide.slide for slide in lab.run(manifest=lab.sheet("slide,case\nA1,X\nA3,X\nB1,Y\nB9,Y")).failed] == [
        "A3",
        "B9",
    ]
    lab.has(P1=None, X=None, Y=None)
    lab.run(manifest=lab.sheet("slide,case\nA1,X\nA2,X")), lab.resolve("Y", "removed")
    lab.has(X=50, Y=20)


def test_slides_that_share_a_name(lab):
    lab.scan("p1/a.scn", 100), lab.scan("p2/a.scn", 20)
    with pytest.raises(InputError, match="could be"):
        lab.run(manifest=lab.sheet("slide,case\na,X"))
    lab.run(manifest=lab.sheet("slide,case\nA,P2\np1\\a.scn,X"))
    lab.has(P2=20, X=100)


def test_regrouping_stored_results_gives_the_figures_of_a_fresh_run(lab):
    lab.with_two_cases()
    sheet = lab.sheet("Datei,case,thickness\nA1,../<b>,3\nA2,../<b>,3\nB1,two,\n")
    fresh = wsi_engine.run(
        lab.slides,
        lab.root / "fresh",
        model=COLORS,
        client=lab.client,
        manifest=sheet,
        columns={"Datei": "slide"},
        smallest_focus_mm2=0.001,
    )
    assert main(["report", str(lab.out), "--manifest", str(sheet), "--column", "Datei=slide"]) == 0
    for name in ("cases.csv", "slides.csv", "foci.csv", "index.html", fresh.cases[0].report):
        assert (lab.out / name).read_bytes() == (fresh.folder / name).read_bytes()
    assert "<b>" not in (lab.out / "index.html").read_text("utf-8")
    first, second = lab.report(shrinkage=1.5).cases
    assert (first.tumor_volume_mm3, second.tumor_volume_mm3) == (pytest.approx(1.5 * 3 * first.tumor_mm2), None)
    lab.has(**{"../<b>": 50, "two": 20})


@pytest.mark.parametrize(
    ("sheet", "percent", "tumors"),
    [
        ("block\nA1,P,A\nA2,P,a\nB1,P,B", 35, 0.7),  # (50 + 20) / 2
        ("sections\nA1,P,2\nA2,P,\nB1,P,1", 28, 0.7),  # (100 / 2 + 20) / 2.5
    ],
)
def test_levels_and_serial_sections_count_once_in_the_percentage_and_the_volume(lab, sheet, percent, tumors):
    lines = f"slide,case,{sheet}".splitlines()
    manifest = lab.sheet("\n".join([f"{lines[0]},thickness", *(f"{line},4" for line in lines[1:])]))
    results = lab.with_two_cases().report(manifest=manifest)
    lab.has(P=percent)
    assert results.cases[0].tumor_volume_mm3 == pytest.approx(4 * tumors * results.slides[0].tissue_mm2, rel=0.03)


def test_a_case_whose_slides_are_all_excluded_says_so(lab):
    lab.scan("a.scn")
    (case,) = lab.run(manifest=lab.sheet("slide,case,exclude\na,P,node")).cases
    assert (case.status, case.message) == ("incomplete", "Every slide of it is excluded.")
    lab.run(manifest=lab.sheet("slide,case,exclude\na,P,no"))
    lab.has(P=0)


def test_the_cases_are_legible_in_excel(lab):
    lab.with_two_cases().report(manifest=lab.sheet("slide,case\nA1,0007\nA2,0007\nB1,=1-2"))
    assert (lab.out / "cases.csv").read_bytes().isascii()
    assert not any(re.fullmatch(r"\d+\W\d+", cap_bin(percent)) for percent in range(101))
    _, first, second = openpyxl.load_workbook(lab.out / "cases.xlsx").active.iter_rows()
    assert [(row[0].value, row[0].data_type) for row in (first, second)] == [("0007", "s"), ("=1-2", "s")]
    assert first[5].value == pytest.approx(50, abs=1)


def test_cap_bins():
    bins = [cap_bin(percent) for percent in (0, 0.99, 1, 5.49, 5.5, 10.4, 10.5, 90.4, 90.5, 100)]
    assert bins == ["<1", "<1", "1 to 5", "1 to 5", "6 to 10", "6 to 10", "11 to 20", "81 to 90", ">90", ">90"]
