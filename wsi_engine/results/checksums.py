"""Files that are read only as they were written.

Glass is not stored, so a missing file could pass for glass. A list of checksums says which files must be there.
Nothing else is looked up, so a network file system has no missing name to cache either.
"""

from collections.abc import Iterable, MutableMapping
from pathlib import Path
from typing import NamedTuple

from imagecodecs import deflate_crc32

from wsi_engine.common.errors import LostFileError
from wsi_engine.common.files import replacing


class CheckedFolder(NamedTuple):
    """The files below `root` whose names start with `prefix`."""

    root: Path
    checksums: MutableMapping[str, int]  # CRC-32 by path below the root; writing adds to it
    prefix: str = ""
    is_listed: bool = True  # a store of format 1 has no checksums, and is read as it is

    @property
    def path(self) -> Path:
        return self.root / self.prefix

    def below(self, folder: str) -> "CheckedFolder":
        return self._replace(prefix=f"{self.prefix}{folder}/")

    def listing(self) -> dict[str, int]:
        """Return the checksum of each file, by its name in this folder."""
        inside = (name for name in self.checksums if name.startswith(self.prefix))
        return {name.removeprefix(self.prefix): self.checksums[name] for name in sorted(inside)}

    def names(self) -> list[str]:
        if self.is_listed:
            return list(self.listing())
        return [path.relative_to(self.path).as_posix() for path in self.path.rglob("*") if path.is_file()]

    def write(self, name: str, content: bytes) -> None:
        with replacing(self.root / (self.prefix + name)) as partial_file:
            partial_file.write_bytes(content)
        self.checksums[self.prefix + name] = deflate_crc32(content)

    def adopt(self, name: str) -> None:
        """Note the checksum of a file that was written by other means."""
        self.checksums[self.prefix + name] = deflate_crc32((self.path / name).read_bytes())

    def vouch_for(self, names: Iterable[str]) -> None:
        """Count other tasks' files among this one's, so that the tasks which wait for it alone can read them."""
        self.checksums.update({self.prefix + name: self.checksums[self.prefix + name] for name in names})

    def read(self, name: str) -> bytes:
        """Return a file's content, which is empty if it was never written. Raise LostFileError if it has changed."""
        expected = self.checksums.get(self.prefix + name)
        if expected is None and self.is_listed:
            return b""
        path = self.root / (self.prefix + name)
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            content = b""
        if self.is_listed and deflate_crc32(content) != expected:
            raise LostFileError(f"{path} was written, and is now missing or damaged. Check that storage.")
        return content

    def verify(self) -> None:
        """Raise LostFileError unless every file is as it was written."""
        for name in self.listing():
            self.read(name)
