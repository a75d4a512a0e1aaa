import numpy as np
import pytest
from sklearn import metrics as reference

from wsi_engine import InputError
from wsi_engine.training import metrics
from wsi_engine.training.folds import split_groups


@pytest.mark.parametrize("seed", range(6))
def test_figures_agree_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    truth = random.choice(3, 5000, p=random.dirichlet([3, 3, 3])).astype(np.uint8)
    called = np.where(random.random(5000) < 0.5, truth, random.integers(0, 3, 5000, np.uint8))
    confusion = metrics.cross_count(truth, called, (3, 3))
    assert np.array_equal(confusion, reference.confusion_matrix(truth, called))
    for ours, theirs in (
        (metrics.jaccard, reference.jaccard_score),
        (metrics.overlap, reference.recall_score),
        (metrics.dice, reference.f1_score),
    ):
        assert ours(confusion) == pytest.approx(100 * theirs(truth, called, average=None))
    figures = metrics.figures(confusion)
    assert figures["rand"] == pytest.approx(100 * reference.rand_score(truth, called))
    assert figures["rand_epithelium"] == pytest.approx(100 * reference.rand_score(truth > 0, called > 0))
    assert figures["jaccard_epithelium"] == pytest.approx(100 * reference.jaccard_score(truth > 0, called > 0))


def test_the_rand_index_takes_a_cohort_of_pixels_without_overflow():
    assert metrics.rand_index(np.full((2, 2), 10**12)) == pytest.approx(50)


def test_an_absent_class_is_left_out_of_the_mean_but_not_of_the_pool():
    confusions = np.array([[[10, 0, 0], [0, 10, 0], [0, 0, 0]], [[10, 30, 0], [0, 0, 0], [0, 0, 0]]])
    benign = metrics.summarize(confusions, ["a", "b"])["jaccard_benign"]
    assert (benign.images, benign.mean, benign.pooled) == (1, 100, 25)


def test_intervals_resample_groups_not_images():
    confusions = np.array([[[share, 100 - share, 0], [0] * 3, [0] * 3] for share in [20] * 30 + [80] * 30])
    by_group = metrics.summarize(confusions, ["a"] * 30 + ["b"] * 30)["jaccard_stroma"]
    by_image = metrics.summarize(confusions, list(map(str, range(60))))["jaccard_stroma"]
    assert (by_group.mean_low, by_group.mean_high) == (20, 80)
    assert 40 < by_image.mean_low < 50 < by_image.mean_high < 60


def test_folds_keep_groups_whole_and_spread_a_rare_class():
    groups = list("aaabcdefg")
    counts = np.array([[0, 5, 9 * (group in "bdg"), 7 * (group not in "bdg")] for group in groups])
    folds = split_groups(groups, counts, 3)
    assert sorted(group for fold in folds for group in fold) == list("abcdefg")
    assert [len(fold & set("bdg")) for fold in folds] == [1, 1, 1]
    with pytest.raises(InputError, match="7 groups"):
        split_groups(groups, counts, 8)
