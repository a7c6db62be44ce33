"""What the library raises for input that it cannot use."""


class LmError(ValueError):
    """A language model that cannot be read, built or used. Names the file, line and cause."""


class DecodeError(ValueError):
    """Scores, lengths or settings that the decoder cannot work with."""


class TextError(ValueError):
    """A text file that cannot be read. Names the file and the cause."""
