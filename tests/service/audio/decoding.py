import tempfile
from contextlib import closing

import numpy as np

from antiphon.audio import AudioReader


def decode(content, **options):
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.flush()
        with closing(AudioReader(file, 16_000, **options)) as reader:
            pieces = []
            while (piece := reader.read()) is not None:
                pieces.append(piece)
    assert all(len(piece) <= 32_000 and piece.dtype == np.float32 for piece in pieces)
    return np.concatenate(pieces), reader
