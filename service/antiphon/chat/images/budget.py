"""Holds the decoded images of the requests that are being answered, within a budget."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from antiphon.chat.engines.interface import DecodedImage
from antiphon.system.fair_share import FairSemaphore, FairThreads

MOST_PIXELS_HELD = 400_000_000  # 1.6 GB
_SMALL_FILES, _FEW_PIXELS = 1 << 20, 4_000_000


class ImageBudget:
    """A small file can unpack to hundreds of megabytes, so requests wait their turn to unpack."""

    def __init__(self, most_pixels: int = MOST_PIXELS_HELD) -> None:
        self._pixels = FairSemaphore(most_pixels)
        self._readers = FairThreads("image-sizes", 1, size_classes=(_SMALL_FILES,))
        self._decoders = FairThreads("images", 2, size_classes=(_FEW_PIXELS,))

    @asynccontextmanager
    async def decoded(self, files: Sequence[bytes]) -> AsyncIterator[tuple[DecodedImage, ...]]:
        if not files:
            yield ()
            return
        from antiphon.chat.images.decoding import decode_image, image_size

        sizes = await self._readers.run(sum(map(len, files)), lambda: [*map(image_size, files)])
        pixels = sum(width * height for width, height in sizes)
        async with self._pixels.hold(pixels, units=pixels):
            yield await self._decoders.run(pixels, lambda: tuple(map(decode_image, files)))
