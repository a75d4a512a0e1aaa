"""What a Leica .scn says of itself and OpenSlide does not pass on."""

from typing import NamedTuple
from xml.etree import ElementTree

from wsi_engine.imaging.boxes import Box


class LeicaRegion(NamedTuple):
    directories: list[int]  # the TIFF directory of each level, largest first
    mpp: float
    place: list[int]  # left, top, width and height on the glass, in nm

    def box(self, mpp: float) -> Box:
        """Return where it lies on the glass, in pixels of this size, rounded as OpenSlide does."""
        left, top, width, height = (nanometers / (1000 * mpp) for nanometers in self.place)
        return Box(0, 0, round(width), round(height)).shift(int(left), int(top))


def leica_regions(description: str) -> list[LeicaRegion]:
    """Return the scanned regions in OpenSlide's order: every brightfield image but the macro."""
    regions = []
    for collection in ElementTree.fromstring(description).iterfind("{*}collection"):
        whole_glass = [0, 0, int(collection.attrib["sizeX"]), int(collection.attrib["sizeY"])]
        for image in collection.iterfind("{*}image"):
            view = image.findall("{*}view")[0].attrib
            place = [int(view[name]) for name in ("offsetX", "offsetY", "sizeX", "sizeY")]
            if place == whole_glass or image.findtext(".//{*}illuminationSource") != "brightfield":
                continue
            levels = sorted(
                (
                    (int(level.attrib["sizeX"]), int(level.attrib["ifd"]))
                    for level in image.iterfind("{*}pixels/{*}dimension")
                    if level.get("z", "0") == "0"
                ),
                reverse=True,
            )
            regions.append(LeicaRegion([directory for _, directory in levels], place[2] / levels[0][0] / 1000, place))
    return regions
