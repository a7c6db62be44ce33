"""Decodes images as a viewer would show them. Needs neither torch nor transformers."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from PIL import Image, ImageMath, ImageOps, UnidentifiedImageError

from antiphon.chat.engines.interface import DecodedImage
from antiphon.errors import InvalidRequest, TooLarge

# Pillow knows many more, and hands some of those to other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_MOST_ELONGATED = 200  # scaling a sliver up to a model's size would take gigabytes
_GREY_STEP = 257  # 65535 / 255


def image_size(data: bytes, param: str = "messages") -> tuple[int, int]:
    with _opened(data, param) as image:
        return image.size


def check_image(data: bytes, most_pixels: int, param: str = "messages") -> None:
    """Refuse, from its header alone, what is no image or too large a one."""
    width, height = image_size(data, param)
    if width * height > most_pixels:
        raise TooLarge(
            f"The image has {width:,} x {height:,} pixels, and the most is {most_pixels:,} "
            "(limits.image_pixels).",
            param=param,
        )
    if max(width, height) > _MOST_ELONGATED * min(width, height):
        raise InvalidRequest(
            f"The image has {width:,} x {height:,} pixels, and one side may be at most "
            f"{_MOST_ELONGATED} times the other.",
            param=param,
        )


def decode_image(data: bytes) -> DecodedImage:
    """Upright, in sRGB, and on white where it is transparent. Of an animation, the first frame."""
    with _opened(data, "messages") as image:
        image.load()
        with suppress(Exception):  # damaged EXIF is common, and the pixels are still good
            ImageOps.exif_transpose(image, in_place=True)
        pixels = _in_rgb(image)
    pixels.info.clear()  # or a later step might turn it again
    return DecodedImage(pixels, hashlib.sha256(data).digest())


@contextmanager
def _opened(data: bytes, param: str) -> Iterator[Image.Image]:
    Image.init()
    try:
        with Image.open(
            io.BytesIO(data), formats=[f for f in _FORMATS if f in Image.OPEN]
        ) as image:
            yield image
    except UnidentifiedImageError:
        raise InvalidRequest(
            f"This is not an image in one of the formats {', '.join(_FORMATS)}.", param=param
        ) from None
    except Image.DecompressionBombError:
        raise TooLarge(
            "The image has too many pixels (limits.image_pixels).", param=param
        ) from None
    except Exception as error:  # each decoder has its own kinds
        raise InvalidRequest(f"The image is damaged: {error}", param=param) from error


def _in_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _in_eight_bits(image)
    if not image.has_transparency_data:
        return _in_srgb(image)
    with_alpha = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(_in_srgb(with_alpha), mask=with_alpha.getchannel("A"))
    return white


def _in_eight_bits(grey: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns nearly every such image white."""
    wide = grey.convert("F")
    top = wide.getextrema()[1]
    assert isinstance(top, float)
    if grey.mode.startswith("I;16"):
        white = 255.0 * _GREY_STEP
    else:  # these modes have no fixed range
        white = next((level for level in (1, 255, 255 * _GREY_STEP) if top <= level), top)
    narrow = wide.point(lambda level: level * (255 / white) + 0.5).convert("L")
    if isinstance(clear := grey.info.get("transparency"), int):
        opaque = ImageMath.lambda_eval(lambda given: (given["wide"] != clear) * 255, wide=wide)
        narrow.info.pop("transparency", None)
        narrow.putalpha(opaque.convert("L"))
    return narrow


def _in_srgb(image: Image.Image) -> Image.Image:
    """By its colour profile, if it has a usable one. CMYK is far too vivid without."""
    if (profile := image.info.get("icc_profile")) and image.mode in ("RGB", "RGBA", "CMYK"):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError, OSError):
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
            if converted is not None:
                return converted
    return image.convert("RGB")
