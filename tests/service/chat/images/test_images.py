"""Images above the engines: decoding them, and giving them their places in a prompt."""

import asyncio

import pytest
from PIL import Image as Pillow
from PIL import ImageCms

from antiphon.chat import Chat
from antiphon.chat.engines.interface import XTUNER_IMAGE_TOKEN
from antiphon.chat.images.budget import ImageBudget
from antiphon.chat.images.decoding import check_image, decode_image
from antiphon.chat.types import ChatDelta, Image, Message
from antiphon.errors import InvalidRequest, TooLarge
from tests.service.chat.actor import acting, ask, tokenizer_with
from tests.service.chat.models import CHATML, byte_tokenizer, sentencepiece_tokenizer
from tests.service.pictures import BLUE, RED, encoded, header_only
from tests.service.web import web_server

PARTS = (
    "{% for m in messages %}{{ m.role }}:{% for p in m.content %}"
    "{{ '<image>' if p.type == 'image' else p.text }}{% endfor %};{% endfor %}"
)


def palette_with_a_clear_colour():
    image = Pillow.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 9, 9, 9])
    return image


@pytest.mark.parametrize(
    ("image", "options", "colour"),
    [
        (Pillow.new("RGBA", (4, 4), (0, 0, 0, 0)), {}, (255, 255, 255)),
        (
            Pillow.new("RGBA", (4, 4), (255, 0, 0, 128)),
            {"format": "WEBP", "lossless": True},
            (255, 127, 127),
        ),
        (Pillow.new("LA", (4, 4), (0, 0)), {}, (255, 255, 255)),
        (
            palette_with_a_clear_colour(),
            {"format": "GIF", "transparency": 1, "optimize": False},
            (255, 255, 255),
        ),
        (Pillow.new("L", (4, 4), 90), {"format": "JPEG"}, (90, 90, 90)),
        (Pillow.new("1", (4, 4), 1), {"format": "BMP"}, (255, 255, 255)),
        (Pillow.new("CMYK", (4, 4), (0, 255, 255, 0)), {"format": "JPEG"}, (255, 0, 0)),
        (Pillow.new("I;16", (4, 4), 90 * 257), {}, (90, 90, 90)),
        (Pillow.new("I;16", (4, 4), 1000), {"transparency": 1000}, (255, 255, 255)),
        (Pillow.new("I;16B", (4, 4), 90 * 257), {"format": "TIFF"}, (90, 90, 90)),
        (Pillow.new("F", (4, 4), 0.5), {"format": "TIFF"}, (128, 128, 128)),
        (Pillow.new("RGB", (4, 4), "blue"), {"icc_profile": b"junk", "exif": b"junk"}, (0, 0, 255)),
    ],
)
def test_every_kind_of_pixel_comes_out_as_it_is_seen(image, options, colour):
    pixels = decode_image(encoded(image, **options)).pixels
    assert pixels.mode == "RGB"
    assert pixels.getpixel((1, 1)) == pytest.approx(colour, abs=2)


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    pixels = decode_image(encoded(Pillow.new("RGB", (4, 4), "red"), icc_profile=swapped)).pixels
    assert pixels.getpixel((0, 0)) == pytest.approx((0, 0, 255), abs=2)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_photo_taken_sideways_is_turned_upright_once(kind):
    sideways, exif = Pillow.new("RGB", (64, 32), "blue"), Pillow.Exif()
    sideways.paste("red", (0, 0, 32, 32))
    exif[0x0112] = 6  # the left edge is the top
    pixels = decode_image(encoded(sideways, format=kind, exif=exif)).pixels
    assert pixels.size == (32, 64)
    assert pixels.getpixel((16, 8)) == pytest.approx((255, 0, 0), abs=6)
    assert 0x0112 not in pixels.getexif()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [7100, 10_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(TooLarge, match=r"limits\.image_pixels"):
        check_image(header_only(side, side), 50_000_000)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "not an image"), (b"%!PS-Adobe-3.0 EPSF-3.0\n", "not an image"), (RED[:-30], "damaged")],
)
def test_a_bad_file_is_refused(data, cause):
    with pytest.raises(InvalidRequest, match=cause):
        decode_image(data)


@pytest.mark.parametrize("template", [PARTS, "{{ bos_token }}" + PARTS], ids=["no BOS", "BOS"])
def test_the_models_own_template_places_each_image_and_there_is_one_bos(template):
    token = tokenizer_with(template, ("<image>",), byte_tokenizer).added_ids["<image>"]
    responder = acting(
        "a", "b", template=template, specials=("<image>",), engine={"image_token": token}
    )
    ask(responder)
    answer = ask(responder, [Message("user", "Is <image>like", (Image(RED, 10), Image(BLUE, 14)))])
    assert responder.engine.prompts == ["<s>user:hi;", "<s>user:Is <image><image>like<image>;"]
    request = responder.engine.requests[1]
    assert request.prompt_ids.count(token) == 2
    assert [each.pixels.getpixel((0, 0)) for each in request.images] == [(255, 0, 0), (0, 0, 255)]
    assert request.images[0].digest != request.images[1].digest
    assert answer.usage.prompt_tokens == len(request.prompt_ids) + 2 * 99


def test_xtuners_image_goes_before_the_first_words_with_each_side_tokenised_apart():
    engine = {"image_token": XTUNER_IMAGE_TOKEN}
    responder = acting("a", prompt_template="vicuna", engine=engine, base=sentencepiece_tokenizer)
    turns = [
        Message("user", "hi"),
        Message("assistant", "yes"),
        Message("user", "And?", (Image(RED, 4),)),
    ]
    ask(responder, turns)
    encode = tokenizer_with(CHATML, (), sentencepiece_tokenizer).encode
    assert responder.engine.requests[0].prompt_ids == (
        *(1, *encode("USER: "), -200, *encode("\nhi ASSISTANT:"), *encode("yes"), 2, *encode("\n")),
        *(1, *encode("USER: And? ASSISTANT:")),
    )


def test_a_model_of_text_refuses_an_image():
    with pytest.raises(InvalidRequest, match="takes no images"):
        ask(acting(), [Message("user", "hi", (Image(RED),))])


def test_requests_wait_to_decode_while_the_budget_of_pixels_is_spent():
    async def scenario():
        pictures, order = ImageBudget(most_pixels=2 * 32 * 32), []

        async def answer(name, files):
            async with pictures.decoded(files):
                order.append(name)

        async with pictures.decoded([RED]):
            await answer("fits", [BLUE])
            waiting = asyncio.create_task(answer("too large", [RED] * 3))
            await asyncio.wait([waiting], timeout=0.1)
            await answer("text", [])
        await waiting
        return order

    assert asyncio.run(scenario()) == ["fits", "text", "too large"]


class Recorder:
    def stream(self, request):
        self.images = [[image.data for image in message.images] for message in request.messages]
        yield ChatDelta(content="ok", finish_reason="stop")


def test_a_conversation_keeps_its_image_until_it_is_reset(tmp_path):
    (tmp_path / "red.png").write_bytes(RED)
    model = Recorder()
    chat = Chat(model, image=tmp_path / "red.png")
    chat.chat("a")
    chat.chat("b")
    assert model.images == [[RED], [], []]
    with web_server(lambda _: (200, {}, BLUE)) as server:
        chat.reset_image(f"{server.url}/blue.png")
    with pytest.raises(InvalidRequest, match="No such file"):
        chat.reset_image(tmp_path / "none.png")
    chat.chat("c")
    assert model.images == [[], [], [], [], [BLUE]]
    chat.reset_history()
    chat.chat("d")
    assert model.images == [[BLUE]]
    chat.reset_image()
    chat.chat("e")
    assert model.images == [[], [], []]
