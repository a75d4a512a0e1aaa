"""The Python functions, as docs/python.md describes them."""

import dataclasses
import inspect
import runpy
import sys
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest

import wsi_engine
from tests.support import stored
from wsi_engine.cli.arguments import parser
from wsi_engine.synthetic.scn_writer import Scan, write_scn

ROOT = Path(__file__).parents[1]
FUNCTIONS = [name for name in wsi_engine.__all__ if name.islower()]


@pytest.fixture(scope="module")
def results(client, model, tissue, tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    write_scn(folder / "slides/p1/a.scn", [Scan.of_image(tissue, 5, 5)], mpp=0.51)
    write_scn(folder / "slides/p2/a.scn", [Scan.of_image(tissue[500:1000, 1200:], 5, 5)])
    (folder / "slides/p2/bad.scn").touch()
    ran = wsi_engine.run(folder / "slides", folder / "out", model=wsi_engine.load_model(model), client=client)
    opened = wsi_engine.open_results(folder / "out")
    assert (type(opened), opened.slides, opened.cases, opened.failed) == (type(ran), ran.slides, ran.cases, ran.failed)
    return opened


@pytest.mark.parametrize("table", ["slides", "cases"])
def test_rows_go_into_pandas_as_the_tables_do(results, table):
    frame, written = pd.DataFrame(getattr(results, table)), pd.read_csv(results.folder / f"{table}.csv")
    assert list(frame) == [*written, "carried"]
    assert np.allclose(frame.tumor_percent, written.tumor_percent, equal_nan=True)


def test_foci_and_outlines_agree_with_the_slides_figures(results):
    slide, foci = results.slides[0], pd.DataFrame(results.foci).query("case == 'p1'")
    in_um, in_pixels = results.outlines(slide, unit="um"), results.outlines("p1/a.scn")
    assert foci.area_mm2.sum() == pytest.approx(slide.tumor_mm2)
    assert [polygon.area / 1e6 for polygon in in_um] == pytest.approx(list(foci.area_mm2))
    assert in_pixels[0].bounds == tuple(foci.iloc[0][["left", "top", "right", "bottom"]])
    assert results.outlines(slide, "Calculus") == []


@pytest.mark.parametrize(("name", "shrink"), [("labels", 1), ("probabilities", 16), ("tissue", 4)])
@pytest.mark.parametrize("level", [0, 1])
def test_maps_are_lazy_and_know_their_scale(results, name, shrink, level):
    found, expected = (
        results.map(results.slides[0], name, level),
        stored(results, 0, name.replace("labels", "."), level),
    )
    assert isinstance(found.array, dask.array.Array)
    assert found.mpp == pytest.approx([0.51 * shrink * 4**level] * 2, rel=1e-4)
    assert np.array_equal(
        found.array[3::2, 5:].compute(), np.moveaxis(expected, 0, -1)[3::2, 5:] if shrink == 16 else expected[3::2, 5:]
    )


def test_a_lost_chunk_is_an_error_not_glass(results):
    labels = results.map("p2/a.scn").array
    (results.folder / results.slides[1].zarr / "0/0/0").unlink()
    with pytest.raises(wsi_engine.WsiEngineError, match="missing or damaged"):
        labels.compute()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda results: results.map("a.scn"), "2 slides"),
        (lambda results: results.map("bad.scn"), "is empty"),
        (lambda results: results.map("p1/a.scn", "tumor"), "probabilities"),
        (lambda results: results.map("p1/a.scn", level=9), "0 to 2"),
        (lambda results: results.outlines("p1/a.scn", unit="mm"), "pixels or um"),
        (lambda results: wsi_engine.open_results(results.folder / "absent"), "holds no results"),
    ],
)
def test_a_wrong_request_names_the_choices(results, call, cause):
    with pytest.raises(wsi_engine.InputError, match=cause):
        call(results)


def test_the_example_plots_a_results_folder(results, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["plot_results.py", str(results.folder), str(tmp_path / "plot.png")])
    runpy.run_path(str(ROOT / "examples/plot_results.py"))
    assert (tmp_path / "plot.png").stat().st_size > 10_000


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_is_typed_and_documents_every_parameter(name):
    function = getattr(wsi_engine, name)
    assert name in dir(wsi_engine)
    assert f"`{name}(" in (ROOT / "docs/python.md").read_text("utf-8")
    for parameter in inspect.signature(function).parameters.values():
        assert parameter.annotation is not parameter.empty
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert f"\n{parameter.name} : " in inspect.getdoc(function)


@pytest.mark.parametrize(
    "command", ["run a --out b", "report a", "train a --out b", "evaluate a", "resolve a b removed", "methods a"]
)
def test_a_function_takes_its_commands_options(command):
    options = vars(parser().parse_args(command.split()))
    parameters = inspect.signature(getattr(wsi_engine, options.pop("command"))).parameters
    assert set(options) == set(parameters) - {"client", "progress"}


@pytest.mark.parametrize("row", ["SlideRow", "CaseRow", "FocusRow"])
def test_the_manual_names_every_column(row):
    manual = (ROOT / "docs/results.md").read_text("utf-8") + (ROOT / "docs/python.md").read_text("utf-8")
    assert not [field.name for field in dataclasses.fields(getattr(wsi_engine, row)) if f"`{field.name}`" not in manual]
