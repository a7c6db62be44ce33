import base64
import io
from dataclasses import replace

import pytest
import torch
from openai import OpenAI
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, CLIPImageProcessorPil

from antiphon.chat import Chat, ChatModel
from antiphon.chat.engines.interface import XTUNER_IMAGE_TOKEN
from antiphon.errors import InvalidRequest, StartupError
from tests.service.chat.engines.hf.driving import request, serving
from tests.service.chat.models import byte_tokenizer, generate, save_random_lora
from tests.service.chat.vision_models import (
    drawing,
    picture,
    save_tiny_clip,
    save_tiny_llava,
    save_xtuner_parts,
)
from tests.service.running import Server

RED, BLUE = drawing("red"), drawing("blue", "square", (100, 300))
TEXT = "A rather long opening, so that a block ends in it. <image> and <image> Which is red?"


def showing(ids, images, count=8, **sampling):
    return replace(request(ids, count, **sampling), images=tuple(map(picture, images)))


def own_answer(model, processor, text, images, count):
    inputs = processor(text=text, images=images, return_tensors="pt")
    ids = model.generate(**inputs, max_new_tokens=count, do_sample=False)
    return ids[0, inputs["input_ids"].shape[1] :].tolist(), inputs["input_ids"].shape[1]


def png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize(("activation", "path"), [("silu", "cpu"), ("gelu", "transformers")])
def test_llava_gives_transformers_tokens_and_the_cache_tells_images_apart(
    tmp_path, activation, path
):
    folder = save_tiny_llava(tmp_path, hidden_act=activation, eos_token_id=None)
    model = AutoModelForImageTextToText.from_pretrained(folder).eval()
    processor = AutoProcessor.from_pretrained(folder)
    ids = processor.tokenizer.encode(TEXT)
    orders = [[RED, BLUE], [BLUE, RED], [RED, RED], [RED, BLUE]]
    expected = [own_answer(model, processor, TEXT, images, 8)[0] for images in orders]
    assert len(set(map(tuple, expected))) == 3
    with serving(folder) as served:
        assert (served.path == "transformers") == (path == "transformers")
        questions = [showing(ids, images) for images in orders]
        *answers, plain = served.together([*questions, request(ids[:20])])
        assert [answer.tokens for answer in answers] == expected
        assert plain.tokens == generate(model, ids[:20], 6)
        (again,) = served.together(questions[:1])
        assert (again.tokens, again.cached >= 128) == (expected[0], path != "transformers")
        (penalised,) = served.together([showing(ids, orders[0], 30, frequency_penalty=50.0)])
        assert len(set(penalised.tokens)) == 30
        with pytest.raises(InvalidRequest, match="2048") as refusal:
            served.together([showing([*ids, *[90] * 1900], orders[0])])
        assert refusal.value.code == "context_length_exceeded"


@pytest.fixture(scope="module")
def xtuner(tmp_path_factory, tiny_llama):
    """The settings for a LLaVA folder with both adapters, and a plain forward pass through it."""
    folder, clip_folder = tmp_path_factory.mktemp("llava"), tmp_path_factory.mktemp("clip")
    clip = save_tiny_clip(clip_folder)
    projector = save_xtuner_parts(folder, clip, 128)
    (folder / "llm_adapter").mkdir()
    llm = save_random_lora(folder / "llm_adapter", tiny_llama, seed=3)
    processor = CLIPImageProcessorPil.from_pretrained(clip_folder)

    @torch.no_grad()
    def greedy(before, image, after, count):
        side = max(image.size)
        square = Image.new("RGB", (side, side), tuple(int(x * 255) for x in processor.image_mean))
        square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
        pixels = processor(square, return_tensors="pt").pixel_values
        rows = projector(clip(pixels, output_hidden_states=True).hidden_states[-2][0, 1:])
        embed, answer = llm.get_input_embeddings(), []
        for _ in range(count):
            whole = torch.cat(
                [embed(torch.tensor(before)), rows, embed(torch.tensor(after + answer))]
            )
            answer.append(int(llm(inputs_embeds=whole[None]).logits[0, -1].argmax()))
        return answer

    return {"llava": str(folder), "visual_encoder": str(clip_folder)}, greedy


def test_an_xtuner_llava_folder_matches_a_plain_forward_pass(xtuner, tiny_llama):
    settings, greedy = xtuner
    before, after = [1, 70, 80], [100, 90]
    with serving(tiny_llama, **settings) as served:
        ids = [*before, XTUNER_IMAGE_TOKEN, *after]
        answers = served.together([showing(ids, [image]) for image in (RED, BLUE)])
    assert [a.tokens for a in answers] == [greedy(before, image, after, 8) for image in (RED, BLUE)]
    assert answers[0].tokens != answers[1].tokens


def test_the_library_puts_the_image_where_xtuner_trained_it(xtuner, tiny_llama):
    settings, greedy = xtuner
    tokenizer = byte_tokenizer()
    before = tokenizer.encode("USER: ")
    after = tokenizer.encode("\nWhat is it? ASSISTANT:", add_special_tokens=False)
    with ChatModel(tiny_llama, prompt_template="vicuna", **settings) as model:
        answer = Chat(model, image=png(BLUE), temperature=0, max_tokens=8, ignore_eos=True).chat(
            "What is it?"
        )
    expected = tokenizer.decode(greedy(before, BLUE, after, 8), skip_special_tokens=True)
    assert answer.strip("\ufffd ") == expected.strip("\ufffd ")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"visual_encoder": None}, "--visual-encoder"),
        ({"visual_select_layer": 9}, "there are 3 layers"),
        ({"llava": "."}, "no projector"),
        ({"adapter": "another"}, "its own llm_adapter"),
    ],
)
def test_a_llava_that_cannot_work_is_refused_with_the_cause(xtuner, tiny_llama, change, cause):
    with pytest.raises(StartupError, match=cause), serving(tiny_llama, **xtuner[0] | change):
        pass


@pytest.mark.slow
def test_a_sharded_llava_answers_as_it_does_whole(tmp_path):
    folder = save_tiny_llava(tmp_path)
    tables = f'[chat.whole]\nmodel = "{folder}"\n[chat.sharded]\nmodel = "{folder}"\ntp = 2\npp = 2'
    with Server(tables) as server:
        whole, sharded = (
            ask_sdk(server, name, RED, "What is it?") for name in ("whole", "sharded")
        )
    assert whole.choices[0].message.content == sharded.choices[0].message.content
    assert whole.usage.prompt_tokens == sharded.usage.prompt_tokens > 49


def ask_sdk(server, model, image, question):
    url = f"data:image/png;base64,{base64.b64encode(png(image)).decode()}"
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": question}]
    return OpenAI(base_url=f"{server.url}/v1", api_key="unused").chat.completions.create(
        model=model, messages=[{"role": "user", "content": content}], temperature=0, max_tokens=16
    )


@pytest.mark.slow
def test_smolvlm_names_colours_and_shapes_with_transformers_own_tokens():
    name = "HuggingFaceTB/SmolVLM-256M-Instruct"
    model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32).eval()
    processor = AutoProcessor.from_pretrained(name)
    with Server(f'[chat.eyes]\nmodel = "{name}"') as server:
        assert server.replicas("eyes")[0]["ranks"][0]["paths"]["model"] != "transformers"
        for colour, shape in (("red", "circle"), ("blue", "triangle")):
            image = drawing(colour, shape, (512, 128))  # one row of tiles, to keep it short
            for question, word in (("What color is it?", colour), ("What shape is it?", shape)):
                answer = ask_sdk(server, "eyes", image, question)
                content = [{"type": "image"}, {"type": "text", "text": question}]
                turn = [{"role": "user", "content": content}]
                text = processor.apply_chat_template(turn, add_generation_prompt=True)
                ids, prompt_tokens = own_answer(model, processor, text, [image], 16)
                said = answer.choices[0].message.content
                print(repr(said))
                assert said.strip() == processor.decode(ids, skip_special_tokens=True).strip()
                assert answer.usage.prompt_tokens == prompt_tokens
                assert word in said.lower()
