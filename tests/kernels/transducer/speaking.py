"""A TDT network whose logits are its frames, and frames that say what a test wants them to."""

import string
from functools import cache

import numpy as np

from antiphon_kernels import TransducerDecoder, TransducerNetwork, Vocabulary
from antiphon_kernels.transducer.network import Linear, LstmLayer

DURATIONS = (0, 1, 2, 3, 4)
_LETTERS = string.ascii_letters + string.digits + "éüÉ" + "ЖжукоКвеЕ" + "ΟΔοδυσέεαύ"
_TOKENS = ["<unk>", "▁", *dict.fromkeys(_LETTERS), *".,?¿'-", "▁Ris", "don", "den"]
# Like Parakeet's: both cases, punctuation, three scripts, and no final sigma.
CASED = Vocabulary(_TOKENS, len(_TOKENS))
_BYTES = ["▁", *string.ascii_letters, ",", *(f"<0x{byte:02X}>" for byte in range(0x80, 0xE8))]
WITH_BYTES = Vocabulary(_BYTES, len(_BYTES))


@cache
def echoing_network(vocab):
    width = len(vocab) + len(DURATIONS)

    def zeros(*shape):
        return np.zeros(shape, np.float32)

    return TransducerNetwork(
        embedding=zeros(len(vocab), width),
        layers=(LstmLayer(zeros(4 * width, width), zeros(4 * width, width), zeros(4 * width)),),
        projector=Linear(zeros(width, width), zeros(width)),
        head=Linear(np.eye(width, dtype=np.float32), zeros(width)),
        activation="relu",
        blank=vocab.blank,
        durations=DURATIONS,
        max_symbols=3,
    )


def decoder_for(vocab=CASED, lm=None, **settings):
    return TransducerDecoder(vocab, echoing_network(vocab), lm, **settings)


def say(script, vocab=CASED, doubt=1.0):
    """[frames, width], with a frame for each item of the script, which lasts one frame.

    An item is a letter, "_" for the blank, or tokens in brackets: in "(a/b)", b comes `doubt`
    behind a. "(a/b:3)" lasts three frames. Every other label is far behind.
    """
    items, rest = [], script.replace(" ", "▁")
    while rest:
        item, _, rest = rest[1:].partition(")") if rest[0] == "(" else (rest[0], "", rest[1:])
        items.append(item)
    frames = np.zeros((len(items), len(vocab) + len(DURATIONS)), np.float32)
    for frame, item in zip(frames, items, strict=True):
        choices, _, duration = item.partition(":")
        frame[len(vocab) + int(duration or 1)] = 60
        for rank, token in enumerate(choices.split("/")):
            frame[vocab.blank if token == "_" else vocab.tokens.index(token)] = 60 - doubt * rank
    return frames


def decode(script, keywords=None, vocab=CASED, lm=None, doubt=1.0, n_best=1, **settings):
    decoder, frames = decoder_for(vocab, lm, **settings), say(script, vocab, doubt)
    return decoder.decode(frames[None], keywords=keywords, n_best=n_best)[0]


def transformers_tokens(model, extractor, clip):
    """Its greedy tokens, and the encoder output that they came from."""
    import torch  # which the rest does without

    inputs = extractor(clip, sampling_rate=16_000, return_tensors="pt")
    with torch.inference_mode():
        encoded = model.get_audio_features(**inputs)
        labels = model.generate(**inputs, max_new_tokens=5000).sequences[0].tolist()
    frames = encoded.pooler_output[0, : encoded.attention_mask.sum()].numpy()
    return tuple(label for label in labels if label != model.config.blank_token_id), frames
