"""With the byte tokenizer, a character is a token."""

import re

import pytest

from antiphon.chat.engines.interface import XTUNER_IMAGE_TOKEN
from antiphon.chat.types import Image, Message, Tool, ToolCall
from antiphon.errors import InvalidRequest
from tests.service.chat.actor import acting, ask
from tests.service.chat.vision_models import drawing
from tests.service.pictures import encoded

SYSTEM, QUESTION = Message("system", "Be brief."), Message("user", "And now?")


def turns(count):
    roles = ("user", "assistant")
    return [Message(role, f"{role}-{n:03}.") for n in range(count) for role in roles]


def prompt_for(messages, context=1000, max_tokens=None, **fields):
    responder = acting("ok", engine={"context_length": context})
    answer = ask(responder, messages, {"max_tokens": max_tokens}, truncation="auto", **fields)
    return responder.engine.prompts[-1], answer.usage.prompt_tokens


def numbers(role, prompt):
    return [int(number) for number in re.findall(rf"{role}-(\d+)\.", prompt)]


def test_a_conversation_that_fits_is_whole_and_one_that_does_not_is_refused_unless_asked():
    assert numbers("user", prompt_for([*turns(5), QUESTION])[0]) == [0, 1, 2, 3, 4]
    with pytest.raises(InvalidRequest, match="too long"):
        ask(acting("ok", engine={"context_length": 1000}), [*turns(50), QUESTION])


@pytest.mark.parametrize(("max_tokens", "room"), [(None, 250), (10, 10), (400, 400), (5000, 500)])
def test_the_oldest_turns_go_until_the_answer_has_room(max_tokens, room):
    messages = [SYSTEM, *turns(50), QUESTION]
    messages.insert(5, Message("system", "Use French."))
    prompt, tokens = prompt_for(messages, max_tokens=max_tokens)
    kept = numbers("user", prompt)
    assert kept == numbers("assistant", prompt) == list(range(kept[0], 50))
    assert all(text in prompt for text in ("Be brief.", "Use French.", "And now?"))
    assert 1000 - room - tokens // len(kept) < tokens <= 1000 - room


def test_a_growing_conversation_keeps_its_beginning_for_several_turns():
    def first_kept(count):
        said = [Message(each.role, each.content.ljust(100)) for each in turns(count)]
        return numbers("user", prompt_for([*said, QUESTION], context=4000)[0])[0]

    firsts = [first_kept(count) for count in range(30, 45)]
    assert firsts == sorted(firsts)
    assert 3 <= len(set(firsts)) <= 4


def calls(count):
    for n in range(count):
        yield Message("assistant", "", tool_calls=(ToolCall("same", "f", f'"call-{n}."'),))
        yield Message("tool", f"output-{n}.", tool_call_id="same")


def test_a_long_run_of_calls_loses_its_oldest_and_keeps_the_question():
    prompt, _ = prompt_for([*turns(2), QUESTION, *calls(40)], context=3000, tools=(Tool("f"),))
    kept = numbers("call", prompt)
    assert kept == numbers("output", prompt) == list(range(kept[0], 40))
    assert (kept[0] > 0, "And now?" in prompt, numbers("user", prompt)) == (True, True, [])


def test_a_call_stays_with_an_output_that_came_after_the_user_spoke_again():
    call, output = calls(1)
    late = [Message("user", "x" * 600), call, Message("user", "Well?"), output]
    prompt, _ = prompt_for([*late, Message("assistant", "So."), QUESTION])
    assert (numbers("output", prompt), "Well?" in prompt) == ([], False)


def test_the_last_question_is_never_cut():
    prompt, _ = prompt_for([*turns(3), Message("user", "x" * 900)])
    assert ("x" * 900 in prompt, numbers("user", prompt)) == (True, [])
    with pytest.raises(InvalidRequest, match="too long"):
        prompt_for([*turns(3), Message("user", "x" * 1000)])


def test_images_count_as_the_engine_expands_them_and_go_with_their_turns():
    colours = ("red", "green", "blue", "black")
    messages = [Message("user", "See.", (Image(encoded(drawing(colour))),)) for colour in colours]
    engine = {"context_length": 400, "image_token": XTUNER_IMAGE_TOKEN}
    responder = acting(*["ok"] * 9, engine=engine)
    ask(responder, messages, truncation="auto")
    shown = [image.pixels.tobytes() for image in responder.engine.requests[-1].images]
    assert shown == [drawing(colour).tobytes() for colour in colours[2:]]
