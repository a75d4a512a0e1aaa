"""The errors that users meet. Each message names the file, the cause and the remedy."""

import errno
import os


class WsiEngineError(Exception):
    """Something that the user can put right."""


class SlideError(WsiEngineError):
    """A slide cannot be measured."""


class ModelError(WsiEngineError):
    """A model cannot be loaded."""


class InputError(WsiEngineError):
    """An argument, a table or training data is unusable."""


class LostFileError(InputError):
    """A file that was written is missing or damaged."""


class ConflictError(InputError):
    """A change was meant for something that has changed since."""


def is_out_of_handles(error: BaseException) -> bool:
    """Tell whether too many files are open. C libraries report it only in their message."""
    return os.strerror(errno.EMFILE) in str(error)
