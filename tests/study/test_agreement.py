"""A study against the percentages that pathologists gave its cases."""

import numpy as np
import openpyxl
import pytest

import wsi_engine
from tests.support import rows
from wsi_engine import InputError
from wsi_engine.cli import main
from wsi_engine.study.agreement import icc, read_percentages


def test_the_icc_is_that_of_shrout_and_fleiss():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]  # 1979, table 2
    assert icc(np.array(ratings)) == pytest.approx((0.290, 0.019, 0.761), abs=0.001)


def test_cases_are_compared_with_a_table(lab, tmp_path, capsys):
    for case, percent in (("P1", 10), ("P2", 40), ("P&3", 60)):
        lab.scan(f"{case}/A1.scn", percent)
    lab.run()
    table = lab.sheet("Readings\n\nAccession;Tumour (%)\np1;15 %\nP2;40\nP2;60,0\nP&3;66\n<b>;5\n")
    assert main(["evaluate", str(lab.out), "--percentages", str(table), "--out", str(tmp_path / "e")]) == 0
    assert "no percentage for 1 " in capsys.readouterr().out
    assert [row["case"] for row in rows(tmp_path / "e/evaluation.csv")] == ["P2", "P&3", "P1"]
    page = (tmp_path / "e/evaluation.html").read_text("utf-8")
    assert (page.count("<circle"), "<b>" in page, "After review" in page) == (6, False, False)
    overall = wsi_engine.evaluate(lab.out, percentages=table).overall
    assert overall["mean_difference"] == pytest.approx(-7, abs=1)
    assert overall["icc"] == pytest.approx(0.96, abs=0.015)
    with pytest.raises(InputError, match="names 1 cases"):
        wsi_engine.evaluate(lab.out, percentages=lab.sheet("case,percent\nP1,5\nP7,9\nP8,9"))
    with pytest.raises(InputError, match="model has no effect"):
        wsi_engine.evaluate(lab.out, percentages=table, model="fast")


def test_a_workbooks_percentages_are_read_as_shown(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Case", "% tumor"], ["a", 0.07], [None, "(%)"], ["b", "3E+01"], ["Total", 137]):
        book.active.append(row)
    book.active["B2"].number_format = "0%"
    book.save(tmp_path / "a.xlsx")
    assert read_percentages(tmp_path / "a.xlsx") == {"a": 7, "b": 30}


@pytest.mark.parametrize(
    ("cell", "cause"), [("5-10", "line 2"), ("<5", "line 2"), ("120", "100"), ("0.3", "fractions")]
)
def test_a_doubtful_percentage_is_refused(tmp_path, cell, cause):
    (tmp_path / "a.csv").write_text(f"case,percent\na,{cell}\n")
    with pytest.raises(InputError, match=cause):
        read_percentages(tmp_path / "a.csv")
