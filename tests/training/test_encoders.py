"""Heads on other people's encoders. These are tiny and untrained, and the tissue is generated."""

import subprocess
import sys

import numpy as np
import pytest

import wsi_engine
from tests.support import stored
from wsi_engine.models.windows import WindowNetwork
from wsi_engine.synthetic.scn_writer import Scan, write_scn

torch = pytest.importorskip("torch", reason="the train extra is not installed")


def save_transformer(folder):
    from transformers import ViTConfig, ViTModel

    sizes = {"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 256}
    ViTModel(ViTConfig(image_size=96, patch_size=8, **sizes)).save_pretrained(folder)


def save_timm(folder):
    import timm

    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)


@pytest.fixture(scope="module")
def slide(tissue, tmp_path_factory):
    write_scn(path := tmp_path_factory.mktemp("slide") / "a.scn", [Scan.of_image(tissue, 5, 5)])
    return path


@pytest.mark.parametrize(("save", "mpp"), [(save_transformer, 1), (save_timm, 0.25)])
def test_heads_on_an_encoder_learn_a_labs_tissue_and_run_without_torch(
    client, pairs, section, slide, tmp_path, save, mpp
):
    torch.manual_seed(0)
    save(tmp_path / "encoder")
    path = tmp_path / "lab.wsimodel"
    wsi_engine.train(pairs, path, encoder=tmp_path / "encoder", encoder_mpp=mpp, mpp=0.5, client=client)
    labels = stored(wsi_engine.run(slide, tmp_path / "out", model=path, client=client))
    assert np.mean([(labels[(section.labels == label) & (labels > 0)] == label).mean() for label in (1, 2, 3)]) > 0.7
    script = "import sys, numpy, wsi_engine; wsi_engine.segment(numpy.full((99, 99, 3), 150, 'u1'), 0.5, sys.argv[1])"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules", path], check=True)


def test_kept_descriptors_take_a_new_head_without_the_slide(client, pairs, slide, tmp_path, monkeypatch):
    save_transformer(tmp_path / "encoder")
    first = wsi_engine.train(pairs, tmp_path / "1.wsimodel", encoder=tmp_path / "encoder", mpp=0.5, client=client)
    second = wsi_engine.train(pairs, tmp_path / "2.wsimodel", model=first, cancer_bias=2, mpp=0.5, client=client)
    fresh = wsi_engine.run(slide, tmp_path / "fresh", model=second, client=client)
    (copy := tmp_path / "P1/a.scn").parent.mkdir()
    copy.write_bytes(slide.read_bytes())
    before = stored(wsi_engine.run(copy, tmp_path / "out", model=first, keep_descriptors=True, client=client))
    monkeypatch.setattr(WindowNetwork, "run", None)
    copy.rename(away := tmp_path / "away")
    again = wsi_engine.report(tmp_path / "out", model=second, client=client)
    assert np.array_equal(stored(again), stored(fresh))
    assert not np.array_equal(stored(again), before)
    assert (again.cases[0].model, again.cases[0].flags, again.cases[0].tumor_mm2) == (
        second.hash,
        [],
        fresh.cases[0].tumor_mm2,
    )
    away.rename(copy)
    assert np.array_equal(stored(wsi_engine.run(copy, tmp_path / "out", model=first, client=client)), before)


def test_what_is_no_image_encoder_is_refused(pairs, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(wsi_engine.InputError, match="cannot be used as an image encoder"):
        wsi_engine.train(pairs, tmp_path / "lab.wsimodel", encoder=tmp_path, mpp=0.5)
