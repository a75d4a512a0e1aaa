import numpy as np
import pytest

from wsi_engine.common.documents import write_document
from wsi_engine.study import sampling
from wsi_engine.study.folder import ResultsFolder
from wsi_engine.study.spot_checks import basis, estimate

SHARES = np.array([0.7, 0.2, 0.03, 0.07])


@pytest.mark.parametrize(
    "tumor",
    [(0.002, 0.08, 0.6, 0.95), (0.1, 0.1, 0.1, 0.1), (0.03, 0, 0, 0), (0.6, 0.4, 0.1, 0), (0, 0, 0.9, 0.98)],
    ids=["good", "blind", "missed", "contrary", "nearly perfect"],
)
def test_the_estimate_is_unbiased_and_its_interval_holds_however_wrong_the_model_is(tumor):
    random, strata, truth = np.random.default_rng(0), sampling.allot(SHARES, 100), 100 * SHARES @ tumor
    found = [estimate(SHARES, strata, random.random(100) < np.array(tumor)[strata]) for _ in range(400)]
    percents = [each.percent for each in found]
    assert np.mean(percents) == pytest.approx(truth, abs=3 * np.std(percents) / 400**0.5)
    assert np.mean([each.low <= truth <= each.high for each in found]) >= 0.93


@pytest.mark.parametrize("most_mapped", [0, 60])
def test_points_follow_area_and_weight_and_a_check_follows_its_slides(lab, monkeypatch, most_mapped):
    monkeypatch.setattr(sampling, "MOST_MAPPED_SLIDES", most_mapped)
    lab.scan("P1/A1.scn", 80), lab.scan("P1/A2.scn", 80), lab.scan("P1/B1.scn", 0)
    lab.run(manifest=lab.sheet("slide,case,block\nA1,P1,A\nA2,P1,A\nB1,P1,B\n"))
    folder = ResultsFolder(lab.out)
    slides = folder.read().slides
    check = sampling.draw_check(lab.out, slides, np.random.default_rng(0))
    check.answers = [point.y < 200 and point.content != slides[2].content for point in check.points]  # half of block A
    write_document(folder.spot_check_path(basis(slides)), check)
    lab.move("P1/B1.scn", "P1/B one.scn")
    (case,) = lab.run().cases
    assert (sum(check.shares[2:]), case.spot_check_points) == (pytest.approx(0.4, abs=0.02), 200)
    assert case.spot_check_low < 25 < case.spot_check_high < case.tumor_percent
    lab.scan("P1/C1.scn", 0)
    assert lab.run(manifest=lab.sheet("slide,case,block\nC1,P1,C\n")).cases[0].spot_check_percent is None
