import io
import json
import zipfile

import numpy as np
import pytest

import wsi_engine
from wsi_engine.models import file
from wsi_engine.models.file import load_model, save_model


def altered(source, target, member, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == member else old.read(name))
    return target


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def test_a_model_survives_saving(model, tmp_path):
    save_model(tmp_path / "copy", *load_model(model)[:2])
    assert (tmp_path / "copy").read_bytes() == model.read_bytes()


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        (
            "model.json",
            lambda text: json.dumps(json.loads(text) | {"format_version": file.FORMAT_VERSION + 1, "settings": 0}),
            "newer.*Upgrade",
        ),
        ("model.json", lambda text: json.dumps(json.loads(text) | {"kind": "other"}), "'other'.*Upgrade"),
        ("model.json", lambda text: text.replace(b'"descriptor": 8', b'"descriptor": 2'), "do not fit"),
        ("model.json", lambda text: b"{}", "not a wsi-engine model"),
        ("svm.vectors.npy", lambda data: data[:-9], "damaged"),
        ("forest.children.npy", lambda data: npy(np.load(io.BytesIO(data)) * 0), "do not fit"),
        ("forest.roots.npy", lambda data: npy(np.array([10**8], np.int32)), "do not fit"),
    ],
)
def test_damaged_foreign_and_newer_models_are_refused(model, tmp_path, member, change, message):
    with pytest.raises(wsi_engine.ModelError, match=f"bad.wsimodel.*{message}"):
        load_model(altered(model, tmp_path / "bad.wsimodel", member, change))


def test_flipped_or_missing_bytes_never_give_another_model(model, tmp_path):
    random, original = np.random.default_rng(0), load_model(model).model
    for trial in range(40):
        data = bytearray(model.read_bytes())
        data[random.integers(len(data))] ^= 0x10
        (tmp_path / f"{trial}").write_bytes(data[: random.integers(len(data))] if trial % 4 == 0 else data)
        try:
            loaded = load_model(tmp_path / f"{trial}").model
        except wsi_engine.ModelError:
            continue
        assert all(np.array_equal(array, original.arrays[name]) for name, array in loaded.arrays.items())


def test_loading_runs_no_pickled_code(model, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(wsi_engine.ModelError):
        load_model(altered(model, tmp_path / "trap", "svm.center.npy", lambda _: npy(np.array([Trap()]))))
    assert not (tmp_path / "ran").exists()


def test_an_oversized_or_missing_model_is_refused(model, tmp_path, monkeypatch):
    monkeypatch.setattr(file, "LARGEST_MODEL_BYTES", 2**20)
    with pytest.raises(wsi_engine.ModelError, match="more than 1 MB"):
        load_model(altered(model, tmp_path / "large", "svm.center.npy", lambda _: bytes(2**21)))
    with pytest.raises(wsi_engine.ModelError, match="texture"):
        load_model("textur")
