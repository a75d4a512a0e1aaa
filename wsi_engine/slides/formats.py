"""Which files are slides, by their names and first bytes, and what to do with those that cannot be read."""

import os
import re
from pathlib import Path

TIFF_SUFFIXES = frozenset([".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff"])
SCANNER_SUFFIXES = frozenset([".scn", ".svs", ".ndpi", ".vms", ".vmu", ".mrxs", ".bif", ".svslide", ".czi", ".avs"])
READ_SUFFIXES = TIFF_SUFFIXES | SCANNER_SUFFIXES | {".dcm"}
PICTURE_SUFFIXES = frozenset([".png", ".jpg", ".jpeg"])  # beside slides, these are photos, labels or thumbnails
BIO_FORMATS = "QuPath, or bioformats2raw and raw2ometiff"
CONVERTERS = {
    **dict.fromkeys([".isyntax", ".i2syntax"], "isyntax2raw and raw2ometiff, or Philips' own export"),
    **dict.fromkeys([".vsi", ".czi", ".nd2", ".lif", ".zvi", ".oir", ".jp2", ".jpx"], BIO_FORMATS),
    **dict.fromkeys([".kfb", ".sdpc", ".tmap", ".mds", ".mdsx", ".dmetrix", ".ibl", ".tron"], "the scanner's software"),
    ".zarr": "raw2ometiff",
}
UNREAD_SUFFIXES = frozenset(CONVERTERS) - READ_SUFFIXES
SLIDE_SUFFIXES = READ_SUFFIXES | UNREAD_SUFFIXES
FORMAT_ENDINGS = re.compile(f"({'|'.join(map(re.escape, SLIDE_SUFFIXES | {'.ome'}))})+$")
# Unfinished copies, a DICOM index, and cameras' raw photos. They begin as slides do.
LOOKALIKES = re.compile(r".*\.(part|partial|filepart|crdownload|tmp|cr2|nef|dng|arw)|dicomdir", re.IGNORECASE)
ZARR_DOCUMENTS = ".zattrs", "zarr.json", "OME/METADATA.ome.xml"
TIFF_MAGIC = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
COPY_AGAIN = "Copy it again from the scanner, or rescan the slide."


def is_slide(path: Path) -> bool:
    if path.suffix.lower() in SLIDE_SUFFIXES:
        return True
    return not LOOKALIKES.fullmatch(path.name) and (is_dicom(path) or _first_bytes(path).startswith(TIFF_MAGIC))


def zarr_documents(path: Path) -> list[Path]:
    """Return the metadata of a folder that is an OME-Zarr image. A store of wsi-engine's maps has none."""
    documents = [each for name in ZARR_DOCUMENTS if (each := path / name).is_file()]
    text = b"".join(each.read_bytes() for each in documents)
    return documents if re.search(b"multiscales|bioformats2raw", text) and b"wsi_engine" not in text else []


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES


def is_dicom(path: Path) -> bool:
    if path.suffix.lower() in SLIDE_SUFFIXES:
        return path.suffix.lower() == ".dcm"
    return not LOOKALIKES.fullmatch(path.name) and _first_bytes(path)[128:] == b"DICM"


def name_without_format(name: str) -> str:
    """Return what a slide and its conversions share: `A1` of `A1.svs`, `a1.ome.tif` and `A1.svs.ome.tif`."""
    return FORMAT_ENDINGS.sub("", name.lower())


def why_unread(path: Path) -> str:
    """Give the cause and the remedy for a file that no reader takes."""
    try:
        with (zarr_documents(path) or [path])[0].open("rb") as file:
            is_empty = not file.read(1)
    except OSError as error:
        return f"{path} cannot be opened ({error.strerror}). Check that it exists and that you may read it."
    if is_empty:
        return f"{path} is empty. {COPY_AGAIN}"
    if converter := CONVERTERS.get(path.suffix.lower()):
        return f"{path} is of a format that is not read. Convert it to an OME-TIFF of the same name with {converter}."
    if path.suffix.lower() == ".mrxs":
        return f"{path} lacks its data. Copy the folder {path.stem} to its side, with Slidedat.ini and all .dat files."
    return (
        f"{path} is not a slide or picture that can be read: it is damaged, or of another format. "
        f"Copy it again, or convert it to OME-TIFF with {BIO_FORMATS}."
    )


def _first_bytes(path: Path) -> bytes:
    if not (path.is_file() and os.access(path, os.R_OK)):  # opening a pipe would wait forever
        return b""
    with path.open("rb") as file:
        return file.read(132)
