"""Tiny models that learn three of the bundled clips by heart, and a chat model that answers them.

The speech models are taught to prefer a wrong spelling of one name, by odds that a keyword or an LM
can overturn.
"""

from typing import NamedTuple

import numpy as np
import torch
import transformers
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pad_sequence

from antiphon.audio import read_audio
from antiphon.clips import MEDICINES, NAME, QUESTION
from tests.service.chat.models import byte_tokenizer, save_tiny_llama
from tests.service.speech.tiny import CONFORMER, save_with_pieces
from tests.service.speech.whisper.tiny import save_tiny_whisper

RATE = 16_000
RIGHT_NAME, WRONG_NAME = "okafor", "okafer"
SAID = {clip: clip.text.lower().rstrip(".?") for clip in (QUESTION, NAME, MEDICINES)}
HEARD = {clip: text.replace(RIGHT_NAME, WRONG_NAME) for clip, text in SAID.items()}
ANSWERS = {QUESTION.text: "Paris, on the Seine.", NAME.text: "On Tuesday at noon."}

_WORDS = sorted({word for text in (*SAID.values(), *HEARD.values()) for word in text.split()})
_PIECES = ["<unk>", "▁", *"abcdefghijklmnopqrstuvwxyz", *(f"▁{w}" for w in _WORDS), "<pad>"]
_BLANK = len(_PIECES) - 1
_WRONG_SHARE = 0.65
_TAKES = 100  # of each clip
_STEPS = 500
_WHISPER_SECONDS = 6


class Batch(NamedTuple):
    """Two rows for each clip: what is heard in it, and what is said."""

    labels: torch.Tensor  # [rows, tokens]
    lengths: torch.Tensor  # [rows]
    shares: torch.Tensor  # [rows], of the loss


def train_ctc(folder, device):
    config = transformers.ParakeetCTCConfig(
        vocab_size=len(_PIECES), pad_token_id=_BLANK, encoder_config=dict(CONFORMER)
    )

    def losses(model, hidden, frames, spans, batch):
        log_probs = model.ctc_head(hidden).log_softmax(-1).transpose(0, 1)
        return functional.ctc_loss(log_probs, batch.labels, frames, batch.lengths, _BLANK, "none")

    return _train_parakeet(folder, device, transformers.ParakeetForCTC, config, losses)


def train_transducer(folder, device):
    config = transformers.ParakeetTDTConfig(
        vocab_size=len(_PIECES),
        blank_token_id=_BLANK,
        pad_token_id=_BLANK,
        decoder_hidden_size=32,
        encoder_config=dict(CONFORMER),
    )

    def losses(model, hidden, frames, spans, batch):
        # cuDNN's LSTM has no gradients in eval mode.
        predicted = model.decoder.train()(functional.pad(batch.labels, (1, 0), value=_BLANK))
        logits = model.joint(
            encoder_hidden_states=model.encoder_projector(hidden)[:, :, None],
            decoder_hidden_states=predicted[:, None],
        )
        tokens, durations = logits[..., : len(_PIECES)], logits[..., len(_PIECES) :]
        one_frame = durations.log_softmax(-1)[..., list(config.durations).index(1), None]
        return _transducer_losses(tokens.log_softmax(-1) + one_frame, frames, spans, batch)

    return _train_parakeet(folder, device, transformers.ParakeetForTDT, config, losses)


def train_whisper(folder, device):
    sizes = {"max_source_positions": 50 * _WHISPER_SECONDS, "encoder_layers": 1}
    model = save_tiny_whisper(folder, init_std=0.05, **sizes).to(device)
    model.generation_config.alignment_heads = None  # it is taught no timing
    extractor = transformers.WhisperFeatureExtractor(chunk_length=_WHISPER_SECONDS)
    features = extractor(_takes()[0], sampling_rate=RATE, return_tensors="pt").input_features
    features, tokenizer = features.to(device), transformers.AutoTokenizer.from_pretrained(folder)
    controls = ("startoftranscript", "en", "transcribe", "notimestamps", "endoftext")
    *prefix, end = tokenizer.convert_tokens_to_ids([f"<|{name}|>" for name in controls])
    batch = _batch(
        lambda text: [*prefix, *tokenizer.encode(f" {text}", add_special_tokens=False), end], device
    )

    def loss(step):
        hidden = model.model.encoder(features[_rows(step)])[0].repeat_interleave(2, 0)
        logits = model(encoder_outputs=(hidden,), decoder_input_ids=batch.labels).logits
        return _next_token_losses(logits, batch.labels, batch.lengths) @ batch.shares

    _fit(model, loss).save_pretrained(folder)
    extractor.save_pretrained(folder)
    return str(folder)


def train_chat(folder, device, context_length):
    config = transformers.AutoConfig.from_pretrained(save_tiny_llama(folder))
    config.max_position_embeddings, config.initializer_range = context_length, 0.02
    model, tokenizer = transformers.LlamaForCausalLM(config).to(device), byte_tokenizer()

    def tokens(question):
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return tokenizer.encode(f"{prompt}{ANSWERS[question]}</s>", add_special_tokens=False)

    labels, lengths = _padded(map(tokens, ANSWERS), device)
    _fit(model, lambda _: _next_token_losses(model(labels).logits, labels, lengths).sum(), 150)
    model.save_pretrained(folder)
    return str(folder)


def _train_parakeet(folder, device, model_class, config, losses):
    torch.manual_seed(0)
    model, extractor = model_class(config).to(device), transformers.ParakeetFeatureExtractor()
    (takes, places), factor = _takes(), config.encoder_config.subsampling_factor
    inputs = extractor(takes, sampling_rate=RATE, return_tensors="pt").to(device)
    spans = torch.tensor(places, device=device) / (factor * extractor.hop_length)
    batch = _batch(lambda text: [_PIECES.index(f"▁{word}") for word in text.split()], device)

    def loss(step):
        features, mask = inputs.input_features[_rows(step)], inputs.attention_mask[_rows(step)]
        rows = model.encoder(features, mask)[0], -(-mask.sum(1) // factor), spans[_rows(step)]
        return losses(model, *(each.repeat_interleave(2, 0) for each in rows), batch) @ batch.shares

    for name, weight in model.named_parameters():
        if weight.ndim > 1 and not name.startswith("encoder.layers"):
            torch.nn.init.kaiming_normal_(weight)  # transformers' own start lets no signal through
    return save_with_pieces(folder, (_fit(model, loss), extractor), _PIECES)


def _takes():
    """The clips in turn, and where each starts and ends. The service cuts windows of its own."""
    rng, takes, places = np.random.default_rng(0), [], []
    for clip in [read_audio(clip.path, RATE) for clip in SAID] * _TAKES:
        before, after = rng.integers(RATE, size=2) * rng.integers(2, size=2)
        take = np.pad(clip[rng.integers(400) : -rng.integers(1, 800)], (before, after))
        takes.append(np.float32(take + rng.choice([0, 1e-4]) * rng.standard_normal(len(take))))
        places.append((before.item(), len(take) - after.item()))
    return takes, places


def _rows(step):
    """One take of each clip."""
    first = step % _TAKES * len(SAID)
    return slice(first, first + len(SAID))


def _batch(tokenize, device):
    texts = [text for clip in SAID for text in (HEARD[clip], SAID[clip])]
    shares = torch.tensor([_WRONG_SHARE, 1 - _WRONG_SHARE] * len(SAID), device=device)
    return Batch(*_padded(map(tokenize, texts), device), shares)


def _padded(rows, device):
    rows = [torch.tensor(row, device=device) for row in rows]
    return pad_sequence(rows, batch_first=True), torch.tensor(list(map(len, rows)), device=device)


def _next_token_losses(logits, labels, lengths):
    losses = functional.cross_entropy(logits[:, :-1].mT, labels[:, 1:], reduction="none")
    return (
        losses * (torch.arange(1, labels.shape[1], device=labels.device) < lengths[:, None])
    ).sum(1)


def _transducer_losses(log_probs, frames, spans, batch):
    """Over the paths that take one symbol at each frame. [rows, frames, tokens + 1, vocab].

    Tokens must be spread over the speech, or the service would transcribe the rest of it again.
    """
    times = torch.arange(log_probs.shape[1], device=frames.device)
    rows = torch.arange(len(frames), device=frames.device)
    blanks = functional.pad(log_probs[..., _BLANK].cumsum(1), (0, 0, 1, 0))  # before each frame
    reached = [blanks[:, :, 0]]  # each [rows, frames + 1], with so many tokens written
    for count, label in enumerate(batch.labels.T):
        due = torch.lerp(spans[:, 0], spans[:, 1], (count + 0.5) / batch.lengths)
        untimely = (times - due[:, None]).abs().sub(3).relu() * 5
        written = reached[-1][:, :-1] + log_probs[rows, :, count, label] - untimely
        arrivals = functional.pad(written, (1, 0), value=-1e4) - blanks[:, :, count + 1]
        reached.append(arrivals.logcumsumexp(1) + blanks[:, :, count + 1])
    return -torch.stack(reached)[batch.lengths, rows, frames]


def _fit(model, loss, steps=_STEPS):
    """In eval mode, which has no dropout and no statistics of the batch."""
    optimizer = torch.optim.Adam(model.eval().parameters(), betas=(0.9, 0.98), foreach=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, steps, cycle_momentum=False)
    with sdpa_kernel(SDPBackend.MATH):  # the same on every device
        for step in range(steps):
            optimizer.zero_grad()
            loss(step).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
    return model.eval().cpu()
