"""One object of each public class, and of each type that is only ever returned.

A returned type has no public name, so it is known here by the call that gives it.
"""

import numpy as np

import antiphon_client
from antiphon.chat import TEMPLATES, Chat
from antiphon.errors import AntiphonError
from antiphon.parallel import Mapping
from antiphon_kernels import CtcDecoder, Vocabulary
from antiphon_kernels.lm import build_lm, score_text

TOKENS = ["<pad>", "|", *"ABCDEFGHIJKLMNOPQRSTUVWXYZ'"]


def spoken(text, doubts=None):
    """[frames, vocab] for a text. `doubts` maps a place to a slightly less likely letter."""
    probs = np.full((2 * len(text), len(TOKENS)), 1e-5, np.float32)
    probs[1::2, 0] = 1
    for place, letter in enumerate(text.replace(" ", "|")):
        probs[2 * place, TOKENS.index(letter)] = 1
    for place, letter in (doubts or {}).items():
        probs[2 * place, TOKENS.index(letter)] = 0.8
    return np.log(probs / probs.sum(1, keepdims=True))


def decoding_samples(text_file):
    vocab = Vocabulary(TOKENS, blank=0)
    lm = build_lm([text_file], vocab=vocab)
    decoder = CtcDecoder(vocab, lm)
    [result] = decoder.decode(spoken("THE FERRY")[None], n_best=2)
    stream = decoder.stream(max_undecided=4)
    return {
        "Vocabulary()": vocab,
        "build_lm()": lm,
        "score_text()": score_text(lm, [text_file]),
        "CtcDecoder()": decoder,
        "CtcDecoder.compile_keywords()": decoder.compile_keywords(["ferry"]),
        "CtcDecoder.decode()[0]": result,
        "CtcDecoder.decode()[0].words[0]": result.words[0],
        "CtcDecoder.decode()[0].alternatives[0]": result.alternatives[0],
        "CtcDecoder.stream()": stream,
        "CtcDecoder.stream().feed()[0]": stream.feed(spoken("THE FERRY LEAVES AT NOON"))[0],
        "CtcDecoder.stream().peek()": stream.peek(),
        "CtcDecoder.stream().finish()": stream.finish(),
    }


def chat_samples(model):
    chat = Chat(model, max_tokens=2, temperature=0)
    pieces = list(chat.stream("Hello", logprobs=1))
    return {
        "ChatModel()": model,
        "Chat()": chat,
        "Chat.history[0]": chat.history[0],
        "Chat.stream()[-1]": pieces[-1],
        "Chat.stream()[-1].usage": pieces[-1].usage,
        "Chat.stream()[0].logprobs[0]": pieces[0].logprobs[0],
        "Chat.create_streamer()": chat.create_streamer(),
        "Chat.create_streamer(iterable=True)": chat.create_streamer(iterable=True),
        "TEMPLATES['zephyr']": TEMPLATES["zephyr"],
    }


def other_samples():
    with antiphon_client.Client() as client:
        return {
            "Mapping()": Mapping(),
            "Mapping.tp_heads()": Mapping().tp_heads(4, 2),
            "AntiphonError()": AntiphonError("message"),
            "ApiError()": antiphon_client.ApiError("message"),
            "Client()": client,
            "Client.conversation()": client.conversation(),
            "AsyncClient()": antiphon_client.AsyncClient(),
            "AsyncClient.conversation()": antiphon_client.AsyncClient().conversation(),
        }


def all_samples(text_file, chat_model):
    return decoding_samples(text_file) | chat_samples(chat_model) | other_samples()
