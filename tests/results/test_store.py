import numpy as np
import pytest
import xarray
import zarr
from ome_zarr_models.v04.image import Image as OmeImage
from yaozarrs import validate_zarr_store

import wsi_engine
from tests.support import stored
from wsi_engine.common.errors import LostFileError
from wsi_engine.results.checksums import CheckedFolder
from wsi_engine.results.chunks import ChunkedImage
from wsi_engine.synthetic.scn_writer import GLASS, Scan, write_scn


@pytest.fixture(scope="module")
def results(client, model, tissue, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    write_scn(
        folder / "a.scn",
        [Scan.of_image(tissue, 5, 5), Scan.of_image(np.full((300, 3000, 3), GLASS, np.uint8), 6005, 2005)],
    )
    return wsi_engine.run(folder / "a.scn", folder / "out", model=model, client=client, keep_descriptors=True)


@pytest.mark.parametrize(("image", "mpp"), [("", 0.5), ("probabilities", 8), ("tissue", 2)])
def test_each_pyramid_is_valid_ome_zarr_and_every_level_is_right(results, image, mpp):
    path = results.folder / results.slides[0].zarr / image
    validate_zarr_store(str(path))
    group = zarr.open_group(path, mode="r")
    datasets = OmeImage.from_zarr(group).attributes.multiscales[0].datasets
    finest, origin = group["0"][...], datasets[0].coordinateTransformations[1].translation[-1]
    assert len(datasets) >= 3
    for level, dataset in enumerate(datasets):
        scale, shift = dataset.coordinateTransformations
        assert scale.scale[-2:] == [mpp * 4**level] * 2
        first = round((shift.translation[-1] - origin) / mpp)
        expected = finest[..., first :: 4**level, first :: 4**level]
        assert expected.any()
        assert np.array_equal(group[dataset.path][..., : expected.shape[-2], : expected.shape[-1]], expected)


def test_probabilities_add_up_and_explain_the_labels(results):
    probabilities, labels = stored(results, image="probabilities").astype(int), stored(results)[::16, ::16]
    assert (abs(probabilities.sum(axis=0)[labels > 0] - 255) <= 1).all()
    stroma, benign, cancer = probabilities[:, labels > 0]
    assert np.array_equal(labels[labels > 0], np.where(benign + cancer > stroma, 2 + (cancer > benign), 1))


def test_glass_is_not_stored_and_descriptors_stay_on_request(results):
    path = results.folder / results.slides[0].zarr
    assert len(list(path.glob("0/*/*"))) == 4
    assert zarr.open_array(path / "descriptors/0/texture")[...].any()
    assert not list(path.glob("descriptors/1/texture/[0-9]*"))


@pytest.mark.parametrize("group", ["", "probabilities", "tissue", "descriptors/0"])
def test_each_group_opens_in_xarray(results, group):
    path = results.folder / results.slides[0].zarr
    dataset = xarray.open_zarr(path, group=group or None, consolidated=False, mask_and_scale=False)
    assert dataset.data_vars
    for name, values in dataset.data_vars.items():
        assert np.array_equal(values, zarr.open_array(path / group / name)[...])


def test_every_array_is_a_level_of_an_image(results):
    """QuPath's reader makes an image of each array, lists those outside a pyramid first, and refuses an empty one."""
    root = zarr.open_group(results.folder / results.slides[0].zarr, mode="r")
    members = {"": root} | dict(root.members(max_depth=None))
    levels = {
        f"{name}/{dataset['path']}".lstrip("/")
        for name, group in members.items()
        for multiscale in group.attrs.get("multiscales", ())
        for dataset in multiscale["datasets"]
    }
    arrays = {name: member for name, member in members.items() if isinstance(member, zarr.Array)}
    assert {name for name in arrays if not name.startswith("descriptors/")} == levels
    assert all(array.size for array in arrays.values())


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_chunks_read_back_as_written_or_not_at_all(tmp_path, dtype):
    random = np.random.default_rng(0)
    values = -random.integers(1, 99, (50, 70, 2)).astype(dtype)  # negative wherever the type allows
    values[:32, :32] = 0
    image = ChunkedImage(CheckedFolder(tmp_path, {}), values.shape, (16, 16, 2), dtype)
    image.write(image.extent, values)
    assert np.array_equal(image.read(), values)
    assert len(image.files.names()) == 4 * 5 - 4
    path = tmp_path / "3/1/0"
    content = path.read_bytes()
    for damaged in (b"", content[:-1], content[:-9] + bytes(9), None):
        path.unlink() if damaged is None else path.write_bytes(damaged)
        with pytest.raises(LostFileError, match="missing or damaged"):
            image.read()
