"""Finding somebody else's files: in a folder, or on Hugging Face."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wsi_engine.common.errors import InputError


@contextmanager
def train_extra(purpose: str) -> Iterator[None]:
    """Say how to install what the block imports."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{purpose} needs {error.name}. In the checkout, run: pip install '.[train]'") from error


def find_file(source: str, *names: str) -> Path | None:
    """Return the first of some files that a folder holds, or else the repository of that name."""
    if Path(source).is_dir():
        return next((path for name in names if (path := Path(source, name)).is_file()), None)
    with train_extra("A download"):
        from huggingface_hub import errors, hf_hub_download
    for name in names:
        try:
            return Path(hf_hub_download(source, name))
        except errors.RemoteEntryNotFoundError:
            continue
        except (OSError, ValueError, errors.HfHubHTTPError) as error:
            raise InputError(
                f"{source} is no folder, and cannot be had from Hugging Face ({str(error).splitlines()[0]}). "
                "Check the name, log in with `hf auth login` if it is gated, or name a folder that holds its files."
            ) from error
    return None
