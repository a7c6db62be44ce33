"""Acoustic networks of real sizes with random weights, for machines that cannot download them."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from transformers.audio_utils import mel_filter_bank

from antiphon.speech.networks import Network, wrap
from antiphon.speech.networks.parakeet import Parakeet
from antiphon.speech.networks.weights import PlainWeights
from antiphon_kernels import TransducerNetwork, Vocabulary

SAMPLE_RATE = 16_000
_BLANK_SHARE = 0.6  # of frames, as in speech
_BLANK_STEP_SHARE = 0.3  # of a TDT model's steps, which leaves three or four tokens a second
_LOGIT_SPREAD = 10.0  # leaves one or two labels in play in most frames, as a trained model does


def noise(seconds: float, seed: int) -> NDArray[np.float32]:
    """Noise whose loudness and colour change ten times a second."""
    rng = np.random.default_rng(seed)
    bursts = [
        rng.uniform(0.01, 0.3) * np.convolve(rng.normal(size=1600), rng.normal(size=8), "same")
        for _ in range(int(seconds * 10) + 1)
    ]
    return np.concatenate(bursts, dtype=np.float32)[: int(seconds * SAMPLE_RATE)]


def parakeet_extractor(mels: int = 80) -> SimpleNamespace:
    """What `wrap` reads of Parakeet's extractor, which in transformers 5.17 needs librosa."""
    filters = mel_filter_bank(257, mels, 0, 8000, SAMPLE_RATE, norm="slaney", mel_scale="slaney")
    return SimpleNamespace(
        preemphasis=0.97, hop_length=160, n_fft=512, win_length=400, mel_filters=filters.T
    )


def wav2vec2_base(vocab: Vocabulary) -> Network:
    """As facebook/wav2vec2-base-960h: 94 million weights."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(vocab_size=len(vocab)))
    network = wrap(model, transformers.Wav2Vec2FeatureExtractor())
    return _sharpened(network, model.lm_head, vocab.blank, "cuda")


def parakeet(vocab: Vocabulary, device: str = "cuda", **encoder: int) -> Network:
    """As nvidia/parakeet-ctc-0.6b: 24 layers of width 1,024."""
    torch.manual_seed(0)
    config = transformers.ParakeetCTCConfig(
        vocab_size=len(vocab), pad_token_id=vocab.blank, encoder_config=encoder
    )
    with torch.device(device):
        model = transformers.ParakeetForCTC(config)
    return _sharpened(wrap(model, parakeet_extractor()), model.ctc_head, vocab.blank, device)


@torch.no_grad()
def parakeet_tdt(
    vocab: Vocabulary, device: str = "cuda", **encoder: int
) -> tuple[Network, TransducerNetwork]:
    """As nvidia/parakeet-tdt-0.6b-v3, rescaled to write varied tokens at the pace of speech."""
    torch.manual_seed(0)
    plain = {"attention_bias": False, "convolution_bias": False, "scale_input": False}
    config = transformers.ParakeetTDTConfig(
        vocab_size=len(vocab),
        blank_token_id=vocab.blank,
        encoder_config={"num_mel_bins": 128, **plain, **encoder},
    )
    with torch.device(device):
        model = transformers.ParakeetForTDT(config).eval()
    _let_signal_through(model.encoder.subsampling)

    def network() -> Network:
        return Parakeet(
            config, parakeet_extractor(128), PlainWeights(model.state_dict().__getitem__)
        )

    frames = _standardise(model.encoder_projector, _output(network(), device), 1.0)
    labels = torch.randint(vocab.blank, (1, len(frames)), device=device)
    predictions = _standardise(model.decoder.decoder_projector, model.decoder(labels)[0], 1.0)
    head, blank = model.joint.head, vocab.blank
    logits = _standardise(head, head((frames + predictions).relu()), _LOGIT_SPREAD)
    head.weight[blank], head.bias[blank] = 0, logits[:, :blank].amax(1).quantile(_BLANK_STEP_SHARE)
    head.bias[blank + 1] -= _LOGIT_SPREAD  # duration 0
    model.cpu()
    return network(), TransducerNetwork.from_model(model)


@torch.no_grad()
def whisper(vocab: Vocabulary, device: str, width: int, layers: tuple[int, int]) -> Any:
    """transformers' model, with the encoder's and the decoder's `layers`. Its tokens vary."""
    torch.manual_seed(0)
    sizes = {"d_model": width, "vocab_size": len(vocab)}
    for part, count in zip(("encoder", "decoder"), layers, strict=True):
        sizes |= {f"{part}_layers": count, f"{part}_attention_heads": width // 64}
        sizes |= {f"{part}_ffn_dim": 4 * width}
    with torch.device(device):
        model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes))
    model.model.decoder.embed_tokens.weight.normal_(0, _LOGIT_SPREAD / width**0.5)
    model.model.decoder.embed_positions.weight.normal_(0, 2 * _LOGIT_SPREAD)  # or it repeats itself
    return model.cpu()


def _let_signal_through(module: torch.nn.Module) -> None:
    """With transformers' small first weights, every frame would come out all but the same."""
    for weight in module.parameters():
        if weight.ndim > 1:
            torch.nn.init.kaiming_normal_(weight)


def _output(network: Network, device: str) -> torch.Tensor:
    samples = torch.tensor(noise(10, 0)[None], device=device)
    return network.to(device)(samples, torch.tensor([samples.shape[1]], device=device))[0][0]


def _standardise(layer: torch.nn.Module, outputs: torch.Tensor, spread: float) -> torch.Tensor:
    """Centre and rescale a layer that gave these [frames, width]. Gives what they would now be."""
    mean, scale = outputs.mean(0), spread / outputs.std(0).mean()
    layer.weight *= scale
    layer.bias.copy_((layer.bias - mean) * scale)
    return (outputs - mean) * scale


@torch.no_grad()
def _sharpened(network: Network, head: torch.nn.Module, blank: int, device: str) -> Network:
    """Rescale the last layer, whose random output would be flat, to give a decoder usual work."""
    logits = _output(network, device)  # [frames, vocab]
    centred = _standardise(head, logits - logits.mean(1, keepdim=True), _LOGIT_SPREAD)
    head.bias[blank] += (centred.amax(1) - centred[:, blank]).quantile(_BLANK_SHARE)
    return network.cpu()
