import numpy as np
import pytest
import tifffile
from PIL import Image

import wsi_engine
from tests.support import check_for_qupath, rows, shared
from wsi_engine.annotations.read import read_annotations
from wsi_engine.common import files
from wsi_engine.imaging.boxes import Box
from wsi_engine.synthetic.scn_writer import GLASS, Scan, paved_scan, write_scn


@pytest.fixture
def slides(tissue, tmp_path):
    write_scn(tmp_path / "slides/p1/large.scn", [Scan.of_image(tissue, 5, 5)])
    write_scn(tmp_path / "slides/p1/small.scn", [Scan.of_image(tissue[500:1000, 550:1000], 5, 5)])
    write_scn(tmp_path / "slides/p2/small.scn", [Scan.of_image(tissue[500:1000, 1200:], 5, 5)])
    return tmp_path / "slides"


@pytest.fixture
def run(client, model, tmp_path):
    return lambda inputs, **options: wsi_engine.run(
        inputs, tmp_path / "out", **{"model": model, "client": client} | options
    )


def test_a_case_is_summed_tumor_over_summed_tissue(run, slides):
    results = run(slides)
    large, small, _ = rows(results.folder / "slides.csv")
    case = rows(results.folder / "cases.csv")[0]
    tumor, tissue = (float(large[column]) + float(small[column]) for column in ("tumor_mm2", "tissue_mm2"))
    assert (case["case"], case["status"], case["slides"]) == ("p1", "complete", "2")
    assert float(case["tumor_percent"]) == pytest.approx(100 * tumor / tissue, abs=1e-3)
    assert float(small["tumor_percent"]) > 3 * float(case["tumor_percent"]) > 0
    assert f"{float(case['tumor_percent']):.1f}% tumor" in (results.folder / case["report"]).read_text("utf-8")
    assert not (results.folder / large["zarr"] / "descriptors").exists()


def damage_a_tile(path):
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[1].dataoffsets[1] + tiff.pages[1].databytecounts[1] // 2
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff\xd9" * 50)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_text("notes"), "not a slide"),
        (lambda path: path.write_bytes(path.read_bytes()[:-500]), "Copy it again"),
        (lambda path: path.write_bytes(path.read_bytes()[:200_000]), "Copy it again"),
        (damage_a_tile, "cannot be read"),
        (lambda path: path.unlink() or path.symlink_to("absent"), "cannot be opened"),
        (lambda path: write_scn(path, [Scan.of_image(np.full((600, 600, 3), 9, np.uint8), 5, 5)]), "H&E"),
        (
            lambda path: write_scn(path, [Scan.of_image(np.full((600, 600, 3), 240, np.uint8), 5, 5)], mpp=40),
            "--mpp",
        ),
    ],
)
def test_a_bad_slide_fails_with_its_cause_and_the_others_finish(run, slides, damage, cause):
    damage(slides / "p1/large.scn")
    results = run(slides)
    assert [slide.status for slide in results.slides] == ["failed", "ok", "ok"]
    assert "large.scn" in results.failed[0].message
    assert cause in results.failed[0].message
    broken, whole = rows(results.folder / "cases.csv")
    assert (broken["status"], broken["tumor_percent"], whole["status"]) == ("incomplete", "", "complete")


def test_a_blank_slide_is_measured_and_has_no_percentage(run, tmp_path):
    write_scn(tmp_path / "blank.scn", [Scan.of_image(np.full((700, 900, 3), GLASS, np.uint8), 5, 5)])
    results = run(tmp_path / "blank.scn")
    row = rows(results.folder / "slides.csv")[0]
    assert (row["status"], float(row["tissue_mm2"]), row["tumor_percent"], row["flags"]) == (
        "ok",
        0,
        "",
        "no-tissue",
    )
    assert check_for_qupath(results.folder / row["geojson"]) == 0


def test_mpp_never_rescales_a_slide_that_knows_its_size(run, slides):
    own, given = run(slides / "p2").slides[0], run(slides / "p2", mpp=0.25).slides[0]
    assert (given.tissue_mm2, given.tumor_mm2, given.flags) == (own.tissue_mm2, own.tumor_mm2, ["own-mpp"])


def test_later_runs_keep_earlier_slides_and_never_mix_settings(run, slides, tmp_path):
    run(slides / "p1")
    (tmp_path / "out/measured/p1/notes.txt").write_text("mine")
    assert [case.status for case in run(slides / "p2").cases] == ["complete", "complete"]
    mixed = run(slides / "p1/small.scn", merge_distance_um=80).cases[0]
    assert (mixed.status, mixed.tumor_percent) == ("incomplete", None)
    assert (tmp_path / "out/measured/p1/notes.txt").read_text() == "mine"


def test_a_strangers_table_is_not_overwritten(run, slides, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/cases.csv").write_text("mine")
    with pytest.raises(wsi_engine.InputError, match="would be overwritten"):
        run(slides)
    assert (tmp_path / "out/cases.csv").read_text() == "mine"


def test_names_stay_text(run, slides):
    (slides / "p2/small.scn").rename(slides / "p2/<b>前立腺 1.scn")
    results = run((slides / "p2").rename(slides / "=1+1"))
    row = rows(results.folder / "slides.csv")[0]
    assert (row["case"], row["slide"]) == ("'=1+1", "<b>前立腺 1.scn")
    assert (results.folder / row["geojson"]).exists()
    assert "<b>" not in (results.folder / results.cases[0].report).read_text("utf-8")


def test_real_tissue_with_the_default_model(run, tmp_path):
    tiles = [np.asarray(Image.open(path)) for path in sorted(shared("prostate/cedars/images").iterdir())]
    write_scn(tmp_path / "paved/a.scn", [paved_scan(tiles, Box(100, 100, 4900, 3700), 0.5)])
    results = run([tmp_path / "paved", shared("prostate/panda-slide/biopsy.tiff")], model=None)
    biopsy, paved = results.slides
    assert paved.tissue_mm2 == pytest.approx(6 * 0.36, rel=0.04)
    assert 1.1 < biopsy.tissue_mm2 < 1.5
    for slide in results.slides:
        assert 0 < slide.cancer_mm2 < slide.tumor_mm2 < slide.tissue_mm2
        assert check_for_qupath(results.folder / slide.geojson) > 10


def test_other_formats_give_a_result_or_a_message(run):
    results = run([shared("formats/slides"), shared("formats/refused")], model="texture")
    outcomes = {slide.slide: slide.message or "ok" for slide in results.slides}
    assert "does not look like prostate" in outcomes["CMU-1-Small-Region.svs"]  # it is skin
    assert "H&E" in outcomes["test3-TRITC.ndpi"]
    assert "--mpp" in outcomes["boxes.tiff"]
    assert "--mpp" in outcomes["tcga-cr-7395-01a-01-ts1.svs"]
    assert "cannot be read" in outcomes["2d-image-small.czi"]
    assert not run(shared("formats/slides/tcga-cr-7395-01a-01-ts1.svs"), model="texture", mpp=1).failed


def test_each_region_also_gets_a_file_in_its_own_frame(run, tissue, tmp_path):
    crop = tissue[500:1000, 550:1150]
    write_scn(tmp_path / "two.scn", [Scan.of_image(crop, 905, 1207), Scan.of_image(crop[:, :400], 105, 7)])
    results = run(tmp_path / "two.scn")
    whole = results.folder / results.slides[0].geojson
    files = [whole.with_suffix(f".region-{number}.geojson") for number in (1, 2)]
    assert sum(map(check_for_qupath, files)) == check_for_qupath(whole)
    for file, width in zip(files, (600, 400), strict=True):
        (outline,) = (item.geometry for item in read_annotations(file) if item.name == "Tissue")
        assert outline.bounds == pytest.approx((0, 0, width, 500), abs=4)


def test_a_finished_slide_is_skipped_until_something_changes(run, slides):
    def written(**options):
        results = run(slides / "p2", **options)
        return (results.folder / results.slides[0].geojson).stat().st_mtime_ns

    first = written()
    assert written() == first
    assert first < written(export_lumina=True) < written(model="texture") < written(export_lumina=False)


def test_an_edited_geojson_is_never_overwritten(run, slides):
    results = run(slides / "p2")
    path = results.folder / results.slides[0].geojson
    run(slides / "p2", merge_distance_um=20)
    path.write_text("corrected")
    run(slides / "p2", merge_distance_um=80)
    assert [kept.read_text() for kept in path.parent.glob("*.edited-*.geojson")] == ["corrected"]
    assert check_for_qupath(path)


def test_a_table_that_is_open_elsewhere_leaves_nothing_else_stale(run, slides, monkeypatch):
    """Windows cannot replace a file that Excel has open."""

    def move(source, target, move=files.move):
        if target.name == "slides.csv":
            raise PermissionError(13, "Access is denied")
        move(source, target)

    folder = run(slides / "p2").folder
    monkeypatch.setattr(files, "move", move)
    with pytest.raises(wsi_engine.InputError, match=r"slides\.csv cannot be replaced.*wsi-engine report"):
        run(slides)
    assert len(rows(folder / "cases.csv")) == (folder / "index.html").read_text("utf-8").count("reports/case-") == 2


def test_work_files_leave_room_in_a_windows_path(run, slides, tmp_path, monkeypatch):
    def move(source, target, move=files.move):
        lengths.extend(len(str(path.relative_to(tmp_path / "out"))) for path in (source, target))
        move(source, target)

    lengths = []
    monkeypatch.setattr(files, "move", move)
    run(slides / "p2")
    assert max(lengths) <= 110
