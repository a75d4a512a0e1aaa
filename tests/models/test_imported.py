"""Other people's networks, on generated slides in flat colors."""

from functools import partial

import numpy as np
import pytest
from PIL import Image

import wsi_engine
from tests.foreign import COLORS, MEAN, STD, graded_labels, onnx, write_config, write_network
from tests.support import check_for_qupath, rows, stored
from wsi_engine.cli import main
from wsi_engine.engine.cluster import connect
from wsi_engine.models import runtime
from wsi_engine.synthetic.scn_writer import Scan, write_scn

KINDS = {
    "1 µm": {"dense": True, "side": 128, "mpp": 1.0},
    "0.25 µm": {"dense": True, "side": 256, "mpp": 0.25, "softmax": True, "channels_last": True},
    "patches": {"dense": False, "side": 70, "mpp": 0.5},
}


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    path = tmp_path_factory.mktemp("slide") / "case" / "a.scn"
    rgb = COLORS[graded_labels()].astype(np.uint8).repeat(2, 0).repeat(2, 1)
    write_scn(path, [Scan.of_image(rgb, 5, 5)], mpp=0.25, quality=None)
    return path


@pytest.fixture(scope="module")
def tissue_mm2(slide, client, model):
    return wsi_engine.run(slide, slide.parents[1] / "out", model=model, client=client).slides[0].tissue_mm2


def imported(folder, **options):
    return wsi_engine.import_model(write_network(folder / "network", **options), folder / "their.wsimodel")


@pytest.mark.parametrize("kind", KINDS)
def test_labels_depend_on_no_tile_size_and_the_tissue_on_no_model(client, slide, tissue_mm2, tmp_path, kind):
    model = imported(tmp_path, **KINDS[kind])
    first, second = (
        wsi_engine.run(slide, tmp_path / str(size), model=model, client=client, tile_size=size) for size in (1200, 330)
    )
    assert np.array_equal(stored(first), stored(second))
    (row,), is_dense = first.slides, KINDS[kind]["dense"]
    assert row.tissue_mm2 == tissue_mm2
    assert (row.tumor_mm2, row.pattern45_mm2) == pytest.approx((0.18, 0.072), rel=0.02 if is_dense else 0.2)
    assert check_for_qupath(first.folder / row.geojson)
    if is_dense:
        assert (stored(first) == np.minimum(graded_labels(), 3)).mean() > 0.99
        assert row.benign_mm2 == pytest.approx(0.03, rel=0.03)
        fine = COLORS[graded_labels()[:800, :1000]].astype(np.uint8).repeat(2, 0).repeat(2, 1)
        assert (wsi_engine.segment(fine, 0.25, model)[::2, ::2] == stored(first)[:800, :1000]).mean() > 0.99


def test_a_patch_model_leaves_empty_what_it_cannot_give(client, slide, tmp_path):
    model = imported(tmp_path, dense=False, classes=[1, 3])
    results = wsi_engine.run(slide, tmp_path / "one worker", model=model, workers=1)
    assert np.array_equal(stored(results), stored(wsi_engine.run(slide, tmp_path / "out", model=model, client=client)))
    (row,), (case,) = rows(results.folder / "slides.csv"), rows(results.folder / "cases.csv")
    empty = ["stroma_mm2", "benign_mm2", "cancer_mm2", "calculi", "pattern45_percent", "estimated_grade_group"]
    assert {*map(row.get, empty), case["cancer_percent"], case["calculi"]} == {""}
    assert not results.outlines("a.scn", "Cancer gland")
    assert "None" not in (results.folder / case["report"]).read_text("utf-8")
    assert wsi_engine.report(results.folder, cancer_threshold=0.9, client=client).cases[0].status == "complete"


def test_a_patch_gets_the_networks_own_probability(client, tissue, tmp_path):
    transform = [{"name": "Resize", "arguments": {"size": 64}}, {"name": "ToTensor"}]
    transform.append({"name": "Normalize", "arguments": {"mean": MEAN, "std": STD}})
    model = imported(
        tmp_path,
        dense=False,
        classes=[1, 2],
        class_names=["benign", "tumor"],
        patch_size_pixels=175,
        transform=transform,
    )
    write_scn(tmp_path / "a.scn", [Scan.of_image(tissue, 5, 5)], quality=None)
    found = wsi_engine.run(tmp_path / "a.scn", tmp_path / "out", model=model, client=client).map(
        "a.scn", "probabilities"
    )
    session, expected = runtime.import_runtime().InferenceSession(tmp_path / "network/model.onnx"), []
    for left in range(175, 1750, 175):
        patch = np.asarray(Image.fromarray(tissue[700:875, left : left + 175]).resize((64, 64), Image.BILINEAR))
        ((benign, cancer),) = session.run(
            None, {"x0": np.float32((patch / 255 - MEAN) / STD).transpose(2, 0, 1)[None]}
        )[0]
        expected.append(1 / (1 + np.exp(benign - cancer)))
    assert np.ptp(expected) > 0.05
    assert found.array.compute()[787 // 16, np.arange(262, 1750, 175) // 16, 2] / 255 == pytest.approx(
        expected, abs=0.004
    )


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"num_classes": 4}, "class_names"),
        ({"num_classes": 2, "class_names": ["benign", "tumor"]}, "num_classes"),
        ({"class_names": ["a", "b", "c", "d", "e"]}, "class_names.*--class"),
        ({"class_names": ["benign", "normal", "stroma", "no tumor", "BPH"]}, "class_names"),
        ({"spacing_um_px": 0}, "spacing_um_px"),
        ({"spacing_um_px": None}, "spacing_um_px"),
        ({"patch_size_pixels": 100, "transform": [{"name": "ToTensor"}]}, "patch_size_pixels"),
        ({"transform": [{"name": "CenterCrop"}]}, "transform"),
        (
            {"transform": [{"name": "ToTensor"}, {"name": "Normalize", "arguments": {"mean": MEAN, "std": [0] * 3}}]},
            "std",
        ),
        ({"outputs": "probabilities"}, "outputs"),
        ({"spec_version": "2.0"}, "spec_version"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_by_its_key(tmp_path, changes, key):
    network = write_network(tmp_path, dense=False, **changes)
    with pytest.raises(wsi_engine.InputError, match=rf"config\.json.*{key}|{key}.*config\.json"):
        wsi_engine.import_model(network, tmp_path / "their.wsimodel")
    assert not (tmp_path / "their.wsimodel").exists()


def test_the_command_maps_classes_and_takes_in_weights_from_beside_the_network(tmp_path, capsys):
    network = write_network(tmp_path, dense=False, classes=[1, 3], class_names=["a", "b"])
    onnx.save(onnx.load(network), network, save_as_external_data=True, size_threshold=0)
    assert (
        main(["import", str(tmp_path), "--out", str(tmp_path / "m.wsimodel"), "--class=a=benign", "--class=b=G4"]) == 0
    )
    assert "a is benign; b is pattern 4 or 5" in capsys.readouterr().out
    with pytest.raises(wsi_engine.InputError, match="cannot be trained"):
        wsi_engine.train(tmp_path, tmp_path / "lab.wsimodel", model=tmp_path / "m.wsimodel", workers=1)


def test_a_model_of_the_zoo_is_converted_from_its_torchscript(tmp_path, monkeypatch):
    torch, hub = pytest.importorskip("torch"), pytest.importorskip("huggingface_hub")
    layers = torch.nn.Conv2d(3, 3, 1), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    torch.jit.script(network := torch.nn.Sequential(*layers)).save(tmp_path / "torchscript_model.pt")
    write_config(tmp_path, ["grade3", "grade4or5", "benign"], 64, 0.5)
    monkeypatch.setattr(hub, "hf_hub_download", lambda name, file: {"kaczmarj/prostate.prad": tmp_path}[name] / file)
    model = wsi_engine.import_model("prostate.prad", tmp_path / "zoo.wsimodel").model
    window = np.full((1, 64, 64, 3), 200, np.uint8)
    expected = network(torch.tensor(np.float32((window / 255 - MEAN) / STD)).permute(0, 3, 1, 2)).detach().numpy()
    assert (model.network.run(window), model.layout.has_patterns) == (pytest.approx(expected, abs=1e-5), True)


@pytest.mark.parametrize("side", [33, 40])
def test_cheaper_convolutions_give_the_same_outputs(tmp_path, side):
    torch = pytest.importorskip("torch")
    torch.manual_seed(side)
    layers = (
        torch.nn.Conv2d(3, 64, 3, 2),
        torch.nn.Conv2d(64, 70, 3, padding=1),
        torch.nn.ReLU(),
        torch.nn.Conv2d(70, 260, 1),
        torch.nn.Conv2d(260, 64, 3, padding=1),
        torch.nn.Conv2d(64, 2, 3),
    )
    network = torch.nn.Sequential(*layers, torch.nn.AdaptiveMaxPool2d(1), torch.nn.Flatten())
    torch.jit.script(network).save(tmp_path / "torchscript_model.pt")
    write_config(tmp_path, ["benign", "tumor"], side, 0.5)
    rewritten = wsi_engine.import_model(tmp_path, tmp_path / "m.wsimodel").model.network
    windows = np.random.default_rng(0).integers(256, size=(3, side, side, 3), dtype=np.uint8)
    expected = network(torch.tensor(np.float32((windows / 255 - MEAN) / STD)).permute(0, 3, 1, 2)).detach().numpy()
    assert len(rewritten.onnx) > len(rewritten.as_it_came().onnx)
    for each in (rewritten, rewritten.as_it_came()):
        assert each.run(windows) == pytest.approx(expected, abs=1e-4)


def test_a_gpu_is_fed_by_the_other_workers_and_the_study_says_so(slide, tmp_path):
    """All but the provider, for which the processor stands in."""
    model = imported(tmp_path, **KINDS["patches"])

    async def add_gpu(dask_worker):
        await dask_worker.set_resources(GPU=1)

    def stand_in(dask_worker):
        session, dask_worker.gpus = runtime._session, set()

        def on_the_processor(network, gpu):
            dask_worker.gpus.update([gpu] * (b"colors" in network))
            return session(network, None)

        runtime._session = on_the_processor

    with connect(workers=2) as client:
        expected = stored(wsi_engine.run(slide, tmp_path / "cpu", model=model, client=client))
        on_gpu = partial(wsi_engine.run, slide, tmp_path / "out", model=model, client=client, device="cuda")
        with pytest.raises(wsi_engine.InputError, match="--resources GPU=1"):
            on_gpu()
        client.wait_for_workers(2)
        with_gpu, without = client.nthreads()
        client.run(add_gpu, workers=[with_gpu])
        if runtime.CUDA not in runtime.import_runtime().get_available_providers():
            with pytest.raises(wsi_engine.ModelError, match="onnxruntime-gpu"):
                on_gpu()
        client.run(stand_in)
        results = on_gpu()
        assert client.run(lambda dask_worker: dask_worker.gpus) == {with_gpu: {0}, without: set()}
    assert np.array_equal(stored(results), expected)
    assert (results.slides[0].device, "ran on a GPU" in wsi_engine.methods(results.folder)) == ("cuda", True)


def test_cuda_without_a_gpu_or_a_float_network_is_an_error(slide, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(wsi_engine.InputError, match="finds no GPU"):
        wsi_engine.run(slide, tmp_path / "out", model=imported(tmp_path, dense=False), workers=1, device="cuda")
    with pytest.raises(wsi_engine.InputError, match="made for the processor"):
        wsi_engine.run(slide, tmp_path / "out", model="fast", device="cuda")
