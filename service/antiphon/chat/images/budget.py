"""Holds the decoded images of the requests that are being answered, within a budget."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from antiphon.chat.engines.interface import DecodedImage

MOST_PIXELS_HELD = 400_000_000  # 1.6 GB


class ImageBudget:
    """A small file can unpack to hundreds of megabytes, so requests wait their turn to unpack."""

    def __init__(self, most_pixels: int = MOST_PIXELS_HELD) -> None:
        self._most = most_pixels
        self._held = 0
        self._line = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def decoded(self, files: Sequence[bytes]) -> AsyncIterator[tuple[DecodedImage, ...]]:
        if not files:
            yield ()
            return
        from antiphon.chat.images.decoding import decode_image, image_size

        sizes = await asyncio.to_thread(lambda: [*map(image_size, files)])
        pixels = sum(width * height for width, height in sizes)
        async with self._line:
            while self._held and self._held + pixels > self._most:
                self._freed.clear()
                await self._freed.wait()
            self._held += pixels
        try:
            yield await asyncio.to_thread(lambda: tuple(map(decode_image, files)))
        finally:
            self._held -= pixels
            self._freed.set()
