"""A Whisper with random weights and a tokenizer of its own, which needs no download."""

import numpy as np
import torch
from transformers import (
    GenerationConfig,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperTokenizer,
)
from transformers.convert_slow_tokenizer import bytes_to_unicode

from antiphon.speech.families import describe_model
from antiphon.speech.recognizer import DecodeConfig
from antiphon.speech.types import DecodeOptions, SpeechSpec
from antiphon.speech.whisper.backends.base import NONE, Suppression
from antiphon.speech.whisper.decoder import WhisperDecoder
from antiphon.speech.whisper.loading import load_transcriber

LANGUAGES = ("en", "de", "zh", "jw")
_CONTROLS = ("endoftext", "startoftranscript", *LANGUAGES, "translate", "transcribe")
_CONTROLS += ("startofprev", "nospeech", "notimestamps")
_MERGES = [("Ġ", letter) for letter in "abcdefghijklmnopqrstuvwxyzÃ"] + [("t", "h"), ("Ġt", "h")]


def save_tiny_whisper(folder, **sizes):
    pieces = [*bytes_to_unicode().values(), *map("".join, _MERGES)]
    tokens = [*pieces, *(f"<|{name}|>" for name in _CONTROLS)]
    vocab = {token: index for index, token in enumerate(tokens)}
    WhisperTokenizer(vocab=vocab, merges=_MERGES).save_pretrained(folder)
    end = len(pieces)
    ids = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end}
    ids |= {"decoder_start_token_id": end + 1, "begin_suppress_tokens": None}
    sizes = {"d_model": 64, "encoder_layers": 2, "decoder_layers": 2, "init_std": 0.12} | sizes
    for part in ("encoder", "decoder"):
        sizes = {f"{part}_attention_heads": 2, f"{part}_ffn_dim": 160} | sizes
    torch.manual_seed(0)
    model = WhisperForConditionalGeneration(WhisperConfig(vocab_size=len(tokens), **ids, **sizes))
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            weight.data.normal_(0, 0.1)
    model.generation_config = GenerationConfig(
        **ids, is_multilingual=True, alignment_heads=[[1, 1], [0, 0]], suppress_tokens=[1, 2]
    )
    model.save_pretrained(folder)
    WhisperFeatureExtractor().save_pretrained(folder)
    return model.eval()


def open_transcriber(model, runtime="auto", device="cpu"):
    """With the model's description, and the notes."""
    description = describe_model(str(model))
    transcriber, notes = load_transcriber(
        SpeechSpec(str(model), runtime=runtime), description, device
    )
    return transcriber, description, notes


def config_for(description, lm=None, **fields):
    options = DecodeOptions(**fields)
    weights = options.lm_weight, options.word_bonus
    decoder = WhisperDecoder(description.vocab, lm, *weights, options.beam_size, options.n_best)
    listed = options.keywords, options.keyword_weights, options.prompt
    return DecodeConfig(
        options, decoder, lm, decoder.compile_keywords(*listed) if any(listed) else None
    )


def random_tree(backend, clips, frames, steps=6, beam=3, prefix=5, seed=0):
    """Grows a tree with unused columns. Gives its session's outputs, and each leaf's tokens."""
    rng, end = np.random.default_rng(seed), 280
    encoded = [backend.encode(clip, size) for clip, size in zip(clips, frames, strict=True)]
    with backend.session(encoded, prefix + steps * beam) as session:
        tree, tokens = session.tree, rng.integers(end, size=(len(clips), prefix))
        parents = np.tile(np.arange(prefix) - 1, (len(clips), 1))
        tokens[0, :2], parents[0, 2] = NONE, NONE
        session.run(tree.add(tokens, parents), 1, Suppression.FIRST_TOKEN)
        used = np.full((len(clips), 1), prefix - 1)
        for _ in range(steps):
            tokens = rng.integers(end, size=(len(clips), beam))
            tokens[-1, -1] = NONE
            nodes = tree.add(tokens, rng.choice(used[0], tokens.shape))
            found = session.run(nodes, beam, Suppression.NOTHING)
            used = np.arange(nodes.start, nodes.stop - 1)[None]
        paths = [tree.path(clip, nodes.start) for clip in range(len(clips))]
        scores = [session.alignment_scores(clip, path).cpu() for clip, path in enumerate(paths)]
        leaves = [tree.tokens[clip, path].tolist() for clip, path in enumerate(paths)]
    return found.tokens[:, 0], found.log_probs[:, 0], scores, leaves


def assert_alike(found, expected, tolerance):
    """Two results of `random_tree`."""
    for clip, scores in enumerate(expected[2]):
        ours = dict(zip(found[0][clip].tolist(), found[1][clip].tolist(), strict=True))
        best = [ours[token] for token in expected[0][clip, :8].tolist()]
        np.testing.assert_allclose(best, expected[1][clip, :8], atol=tolerance)
        assert (found[2][clip] - scores).norm() < tolerance * scores.norm()
