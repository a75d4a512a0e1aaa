import re
import shutil

import numpy as np
import pytest
from PIL import Image

import wsi_engine
from tests.support import rows
from wsi_engine import InputError
from wsi_engine.annotations.classes import ClassMap
from wsi_engine.annotations.truth import Truth
from wsi_engine.cli import main
from wsi_engine.common.read_tables import read_table
from wsi_engine.models.file import load_model
from wsi_engine.reports.paper import write_paper
from wsi_engine.training.dataset import Dataset
from wsi_engine.training.discovery import find_fields
from wsi_engine.training.fields import read_mask
from wsi_engine.training.paper.tables import run_experiments


@pytest.mark.parametrize(
    ("truth", "names"),
    [
        (
            Truth.CANCER,
            [
                "Tumor",
                "TUMOUR",
                "PCa",
                "G3",
                "gleason_4",
                "Gleason 3+4",
                "Tumor: Gleason 4",
                "G4 non-cribriform",
            ],
        ),
        (Truth.BENIGN, ["Benign", "bn", " Benign gland", "Benign/normal"]),
        (Truth.STROMA, ["Stroma", "ST"]),
        (None, ["PIN", "G2", "Tumor: Stroma", "Tumor: Necrosis", "Other", "not benign"]),
    ],
)
def test_usual_class_names(truth, names):
    assert [ClassMap().find(name) for name in names] == [truth] * len(names)


def test_the_users_names_come_first_and_unknown_ones_are_named(tmp_path):
    classes = ClassMap({"pin": "Benign", "G3": "ignore"})
    assert classes.look_up(["PIN", "g3"], tmp_path) == {"PIN": Truth.BENIGN, "g3": 0}
    with pytest.raises(InputError, match=r"'Nerve', 'Vessel'.*--class"):
        classes.look_up(["Vessel", "Nerve", "Stroma"], tmp_path)


def test_masks_of_values_and_of_the_papers_colors_agree(tmp_path):
    values = np.array([[0, 1, 2, 3, 3]], np.uint8)
    colors = Image.fromarray(np.array([[(0, 0, 0), (0, 255, 255), (0, 0, 255), (255, 0, 0), (255, 255, 0)]], np.uint8))
    indexed = Image.fromarray(values).convert("P")
    indexed.putpalette([0, 0, 0, 9, 99, 9, 50, 50, 200, 200, 0, 0])
    gray = Image.fromarray(values)
    for image in (
        gray,
        gray.convert("RGB"),
        Image.fromarray(values.astype(np.uint16)),
        indexed,
        colors,
        colors.quantize(),
    ):
        image.save(tmp_path / "mask.png")
        assert read_mask(tmp_path / "mask.png", ClassMap())[0].tolist() == [[0, 1, 2, 4, 4]]
    Image.fromarray(values + 1).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match=r"mask.png has unknown classes: '4'"):
        read_mask(tmp_path / "mask.png", ClassMap())
    assert read_mask(tmp_path / "mask.png", ClassMap({"4": "cancer"}))[0].tolist() == [[1, 2, 4, 4, 4]]


@pytest.mark.parametrize(
    "text",
    [
        "image,group\na.png,x y\n",
        "\ufeffOur tiles\r\n\r\n Group ;IMAGE;note\r\n x y;a.png;1,5\r\n;;\r\n",
        'File\tPatient\n\n"a.png"\tx y',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    table = read_table(tmp_path / "t.csv", {"image": ["image", "file"], "group": ["group", "patient"]})
    assert [row.cells for row in table.rows] == [{"image": "a.png", "group": "x y"}]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "masks/tile1.png").unlink(), "no mask for tile1.png"),
        (lambda folder: Image.new("L", (5, 5)).save(folder / "masks/tile1.png"), "tile1.png has 5 × 5"),
        (lambda folder: (folder / "images/tile1.png").write_text("x"), "tile1.png cannot be read"),
        (
            lambda folder: (folder / "groups.csv").write_text("image,group\ntile0.png,a"),
            "no row for tile1.png",
        ),
        (
            lambda folder: (folder / "groups.csv").write_text("image,group\ntile0.png,"),
            "line 2, has no group",
        ),
    ],
)
def test_bad_pairs_are_named(pairs, client, tmp_path, damage, message):
    damage(shutil.copytree(pairs, tmp_path / "pairs"))
    with pytest.raises(InputError, match=message):
        wsi_engine.train(tmp_path / "pairs", tmp_path / "model", model="texture", mpp=0.5, client=client)


def test_images_need_a_pixel_size_and_training_overwrites_only_models(pairs, client, tmp_path):
    with pytest.raises(InputError, match="--mpp"):
        wsi_engine.train(pairs, tmp_path / "model", client=client)
    with pytest.raises(wsi_engine.ModelError, match="not a model"):
        wsi_engine.train(pairs, pairs / "groups.csv", mpp=0.5, client=client)


def test_a_group_shares_its_stain_statistics(pairs, client):
    first, second, third, _ = find_fields(client, [Dataset(path=pairs, mpp=0.5)], 0.5)
    assert first.stain == second.stain != third.stain


def test_the_same_seed_gives_the_same_file_on_any_cluster(pairs, model, client, tmp_path):
    assert (
        main(
            [
                "train",
                str(pairs),
                "--model",
                "texture",
                "--mpp",
                "0.5",
                "--out",
                str(tmp_path / "same"),
                "--workers",
                "1",
            ]
        )
        == 0
    )
    assert (tmp_path / "same").read_bytes() == model.read_bytes()
    other = wsi_engine.train(pairs, tmp_path / "other", model="texture", mpp=0.5, client=client, seed=1)
    assert not np.array_equal(other.model.svm.center, load_model(model).model.svm.center)


def test_evaluation_notices_training_images_under_other_names(pairs, model, client, tissue, section, tmp_path):
    for name, new in (("images", tissue), ("masks", section.labels)):
        (tmp_path / name).mkdir()
        shutil.copy(pairs / name / "tile0.png", tmp_path / name / "<i>renamed.png")
        Image.fromarray(new).save(tmp_path / name / "new.png", compress_level=1)
    evaluation = wsi_engine.evaluate(tmp_path, tmp_path / "out", model=model, mpp=0.5, client=client)
    assert evaluation.seen_in_training == ["<i>renamed.png"]
    page = (tmp_path / "out/evaluation.html").read_text("utf-8")
    assert ("training set" in page, "<i>" in page, page.count("data:image")) == (True, False, 6)
    row, labels = rows(tmp_path / "out/evaluation.csv")[1], wsi_engine.segment(tissue, 0.5, model)
    truth, called = (mask[(labels > 0) & (section.labels > 0)] == 3 for mask in (section.labels, labels))
    assert float(row["jaccard_cancer"]) == pytest.approx(100 * (truth & called).sum() / (truth | called).sum())
    assert float(row["tumor_percent"]) == pytest.approx(float(row["true_tumor_percent"]), abs=3)


def test_cross_validation_never_trains_on_the_group_it_scores(pairs, client, tmp_path):
    shutil.copytree(pairs, tmp_path / "pairs")
    swapped = np.array([0, 1, 3, 2], np.uint8)[np.asarray(Image.open(pairs / "masks/tile3.png"))]
    Image.fromarray(swapped).save(tmp_path / "pairs/masks/tile3.png")
    evaluation = wsi_engine.evaluate(tmp_path / "pairs", model="texture", folds=3, mpp=0.5, client=client)
    assert sorted(map(sorted, evaluation.folds)) == [["a"], ["b"], ["c"]]
    scores = [image["jaccard_cancer"] for image in evaluation.images]
    assert scores[3] < 3 < 40 < scores[2]
    assert not evaluation.seen_in_training


def test_patches_train_and_evaluate(pairs, tissue, client, tmp_path):
    lines = ["image,label"]
    for name, left, top in [
        ("Gleason 3", 600, 600),
        ("G4", 700, 700),
        ("non-cancer", 1250, 450),
        ("benign", 1250, 850),
    ]:
        Image.fromarray(tissue[top : top + 300, left : left + 300]).save(tmp_path / f"{name}.png")
        lines.append(f"{name}.png,{name}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    wsi_engine.train([tmp_path, pairs], tmp_path / "mixed.wsimodel", model="texture", mpp=0.5, client=client)
    wsi_engine.train(tmp_path, tmp_path / "patches.wsimodel", model=tmp_path / "mixed.wsimodel", mpp=0.5, client=client)
    overall = wsi_engine.evaluate(tmp_path, model=tmp_path / "patches.wsimodel", mpp=0.5, client=client).overall
    assert overall["patch_auc"] == 1
    assert overall["non_cancer_patch_tissue_called_cancer"] < 5 < 30 < overall["cancer_patch_tissue_called_cancer"]


def test_the_papers_experiments_run(pairs, client, tmp_path):
    results = run_experiments(client, Dataset(path=pairs, mpp=0.5), windows=[64], descriptors=[2, 3])
    write_paper(tmp_path, results)
    tables = results.tables
    assert list(tables["table-5"].rows) == ["W 64, descriptor 2", "W 64, descriptor 3"]
    assert all(row["jaccard_epithelium"].mean > 60 for table in tables.values() for row in table.rows.values())
    assert (tmp_path / "paper.html").read_text("utf-8").count("<polyline") == 6
    assert len(rows(tmp_path / "table-3.csv")) == 7 * 5


def test_two_models_are_compared_worst_image_first(pairs, model, client, tmp_path):
    alone = [wsi_engine.evaluate(pairs, model=each, mpp=0.5, client=client) for each in ("texture", model)]
    wsi_engine.evaluate(pairs, tmp_path, model="texture", against=model, mpp=0.5, client=client)
    for evaluation, column in zip(alone, ("jaccard_stroma", "other_jaccard_stroma"), strict=True):
        expected = [image["jaccard_stroma"] for image in evaluation.images]
        assert [float(row[column]) for row in rows(tmp_path / "evaluation.csv")] == pytest.approx(expected)
    wrong = list(map(int, re.findall(r"(\d+)% wrong", (tmp_path / "evaluation.html").read_text("utf-8"))))
    assert (len(wrong), wrong[::2]) == (8, sorted(wrong[::2], reverse=True))
