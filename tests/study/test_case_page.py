"""What a case's page tells a lab that chooses tissue."""

import pytest
from bs4 import BeautifulSoup

from wsi_engine.study.rows import percent_in_words


def test_blocks_are_ranked_and_drawn_at_true_size(lab):
    for name, percent in (("a1", 20), ("a2", 40), ("b", 50), ("c", 0)):
        lab.scan(f"P1/{name}.scn", percent)
    results = lab.run(manifest=lab.sheet("slide,case,block\na1,P1,A\na2,P1,A\nb,P1,B\nc,P1,C"))
    page = BeautifulSoup((lab.out / results.cases[0].report).read_text("utf-8"), "html.parser")
    ranks = [[cell.text for cell in row("td")] for row in page.select("#blocks tr")[1:]]
    assert [(row[0], row[3]) for row in ranks] == [("B", "b.scn"), ("A", "a2.scn")]
    assert [float(row[2][:-1]) for row in ranks] == pytest.approx([50, 30], abs=1.5)
    for outline, slide in zip(page.select(".true-size svg"), ("b.scn", "a2.scn"), strict=True):
        labels = results.map(slide)
        assert float(outline["width"].removesuffix("mm")) == pytest.approx(max(labels.extent_um) / 1000, rel=0.01)
        assert page.select_one(outline.use["href"]).find_parent("figure").strong.text == slide
    assert "the model's alone" in page.text


@pytest.mark.parametrize(("percent", "words"), [(0, "0.0%"), (0.03, "0.03%"), (0.996, "0.99%"), (1e-4, "<0.01%")])
def test_a_little_tumor_is_neither_none_nor_one_percent(percent, words):
    assert percent_in_words(percent) == words
