"""The errors that users meet. Each message names the file, the cause and the remedy."""


class WsiEngineError(Exception):
    """Something that the user can put right."""


class SlideError(WsiEngineError):
    """A slide cannot be measured."""


class ModelError(WsiEngineError):
    """A model cannot be loaded."""


class InputError(WsiEngineError):
    """An argument, a table or training data is unusable."""
