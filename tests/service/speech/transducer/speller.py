"""A transducer whose encoder reads letters from audio, for the edge cases of windows and words."""

import numpy as np

from antiphon.speech.recognizer import BatchLimits, ModelDescription
from antiphon.speech.transducer.recognizer import TransducerRecognizer
from antiphon_kernels import TransducerNetwork, Vocabulary
from antiphon_kernels.transducer.network import Linear, LstmLayer
from tests.service.speech.harness import RATE

LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.,?о"  # the last is Cyrillic
TOKENS = [*LETTERS, *(f"▁{letter}" for letter in LETTERS), "<blank>"]
BLANK = len(TOKENS) - 1
HOP = 1280
TOKEN_SECONDS = 0.1
_VOICE, _STEP, _UNSURE = 0.3, 0.002, len(TOKENS)


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def spoken(text):
    """Unbroken speech that the speller reads as `text`.

    A ~ makes the next letter doubtful: the speller gives it 0.3, and "o" and the blank a bit less.
    """
    codes, starts_word, doubt = [], True, 0
    for letter in text:
        if letter in " ~":
            starts_word, doubt = starts_word or letter == " ", _UNSURE * (letter == "~")
            continue
        codes += [0, 1 + doubt + TOKENS.index("▁" * starts_word + letter)]
        starts_word, doubt = False, 0
    levels = _VOICE + _STEP * np.array(codes, np.float32)
    return np.repeat(levels, round(TOKEN_SECONDS * RATE / 2))


class LoudnessVad:
    """Whatever is not silent is speech."""

    def stream(self, sample_rate):
        return _LoudnessStream()


class _LoudnessStream:
    def __init__(self):
        self._held = silence(0)

    def feed(self, samples):
        held = np.concatenate([self._held, samples])
        chunks, self._held = np.split(held, [len(held) // 512 * 512])
        return (np.abs(chunks).reshape(-1, 512).mean(1) > 0.1).astype(np.float32)


class SpellingEncoder:
    hop = min_samples = HOP
    batch_limits = BatchLimits(rows=8, padded_seconds=24.0, waste=1.0)
    notes = ()

    def __init__(self):
        self.paths = {}
        self.clips = []  # their lengths, in seconds
        self.skips = lambda clip_seconds, at_second: False

    def encode(self, clips):
        self.clips += [len(clip) / RATE for clip in clips]
        return [self._read(clip) for clip in clips]

    def _read(self, clip):
        codes = np.round((clip - _VOICE) / _STEP).clip(0).astype(int)
        chances = np.full((-(-len(clip) // HOP), len(TOKENS)), 1e-9)
        chances[:, BLANK] = 1
        for onset in np.flatnonzero((codes[1:] > 0) & (codes[:-1] == 0)) + 1:
            if not self.skips(len(clip) / RATE, onset / RATE):
                is_doubtful, token = divmod(codes[onset] - 1, _UNSURE)
                frame = chances[onset // HOP]
                frame[BLANK], frame[token] = 1e-9, 1
                if is_doubtful:
                    other = TOKENS.index(TOKENS[token][:-1] + "o")
                    frame[[token, other, BLANK, other + 1]] = 0.3, 0.28, 0.22, 0.2
        return (np.log(chances) + 21).astype(np.float32)  # above the joint's ReLU


def _pass_through_network():
    """Its logits are the encoder's frame, and every step lasts one frame."""
    width = len(TOKENS)

    def zeros(*shape):
        return np.zeros(shape, np.float32)

    return TransducerNetwork(
        embedding=zeros(width, width),
        layers=(LstmLayer(zeros(4 * width, width), zeros(4 * width, width), zeros(4 * width)),),
        projector=Linear(zeros(width, width), zeros(width)),
        head=Linear(np.eye(width + 1, width, dtype=np.float32), zeros(width + 1)),
        activation="relu",
        blank=BLANK,
        durations=(1,),
        max_symbols=10,
    )


_NETWORK, _VOCAB = _pass_through_network(), Vocabulary(TOKENS, BLANK)


def speller_model(vad_filter=True):
    """The model, and the encoder inside it."""
    encoder, description = SpellingEncoder(), ModelDescription(_VOCAB, RATE, ())
    return TransducerRecognizer(encoder, _NETWORK, description, LoudnessVad(), vad_filter), encoder
