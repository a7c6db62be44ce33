"""Small models with random weights, built from transformers' real classes."""

import json
import string

import torch
import transformers

LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", *"ETAONIHSRDLUMWCFGYPBVK'XJQZ"]
PIECES = ["<unk>", *"abcdefgh", *(f"▁{letter}" for letter in "abcdefgh"), "▁the", "ing", "<pad>"]
# As a transducer's: special tokens first, both letter cases, punctuation, and the blank last.
CASED_PIECES = [
    *("<unk>", "<pad>", "▁", "▁the", "▁The", "ing", "er", *".,?!'-"),
    *string.ascii_letters,
    *(f"▁{letter}" for letter in "abcdehstwABHIT"),
    "<blank>",
]
CONFORMER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "subsampling_conv_channels": 8,
}


def _randomised(model):
    """Move biases and norms off their neutral starting values, which would hide faults."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    return model.eval()


def tiny_wav2vec2(kind="Wav2Vec2", **settings):
    """A model of the wav2vec2 family, with group norm unless told otherwise, and its extractor."""
    torch.manual_seed(0)
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=len(LETTERS),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        conv_dim=[16] * 7,
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=2,
        pad_token_id=0,
        **settings,
    )
    model = getattr(transformers, f"{kind}ForCTC")(config)
    return _randomised(model), transformers.Wav2Vec2FeatureExtractor()


def tiny_parakeet():
    """A Parakeet model, with its blank last, and its extractor."""
    torch.manual_seed(0)
    config = transformers.ParakeetCTCConfig(
        vocab_size=len(PIECES), pad_token_id=len(PIECES) - 1, encoder_config=dict(CONFORMER)
    )
    model = transformers.ParakeetForCTC(config)
    return _randomised(model), transformers.ParakeetFeatureExtractor()


def tiny_transducer(kind="TDT", **encoder):
    """A Parakeet "TDT" or "RNNT" model over `CASED_PIECES`, and its extractor."""
    torch.manual_seed(0)
    blank = len(CASED_PIECES) - 1
    like_the_real_one = {"attention_bias": False, "convolution_bias": False, "scale_input": False}
    config = getattr(transformers, f"Parakeet{kind}Config")(
        vocab_size=len(CASED_PIECES),
        blank_token_id=blank,
        pad_token_id=CASED_PIECES.index("<pad>"),
        decoder_hidden_size=24,
        encoder_config=CONFORMER | like_the_real_one | encoder,
    )
    model = _randomised(getattr(transformers, f"ParakeetFor{kind}")(config))
    for layer in model.encoder.layers:
        layer.conv.norm.running_mean.normal_(0, 0.1)
        layer.conv.norm.running_var.uniform_(0.5, 2)
    _make_responsive(model, blank)
    model.generation_config.decoder_start_token_id = blank
    durations = range(blank + 1, model.joint.head.out_features)
    model.generation_config.suppress_tokens = list(durations) or None
    return model, transformers.ParakeetFeatureExtractor()


@torch.no_grad()
def _make_responsive(model, blank):
    """Rescale a random transducer, which would say one thing only, to give varied tokens."""
    features = torch.randn(1, 800, model.config.encoder_config.num_mel_bins)
    subsampling = model.encoder.subsampling
    for name, parameter in subsampling.named_parameters():
        parameter *= 4 if name.endswith("weight") else 1
    subsampling.linear.weight *= 2 / subsampling(features)[0].std(0).mean()
    subsampling.linear.bias -= subsampling(features)[0].mean(0)
    projector, head = model.encoder_projector, model.joint.head
    hidden = model.encoder(features)[0][0]
    projector.weight *= 2 / projector(hidden).std(0).mean()
    projector.bias -= projector(hidden).mean(0)
    model.decoder.embedding.weight *= 10
    model.decoder.decoder_projector.weight *= 10
    labels = torch.randint(blank, (1, len(hidden)))
    joined = (projector(hidden) + model.decoder(labels)[0]).relu()
    head.weight *= 4
    head.bias -= head(joined).mean(0)
    head.bias[:2] -= 20  # the special tokens
    head.bias[blank + 1 : blank + 2] -= 6  # duration 0, on which transformers can loop for ever
    head.weight[blank] = 0
    head.bias[blank] = head(joined)[:, :blank].amax(1).quantile(0.9)


def save_wav2vec2(folder, kind="Wav2Vec2", **settings):
    """Write a model's folder, and return its path as a string."""
    for part in tiny_wav2vec2(kind, **settings):
        part.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(LETTERS)}))
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    return str(folder)


def save_parakeet(folder):
    return save_with_pieces(folder, tiny_parakeet(), PIECES)


def save_transducer(folder, kind="TDT", **encoder):
    parts = tiny_transducer(kind, **encoder)
    return save_with_pieces(folder, parts, CASED_PIECES, extra_special_tokens=["<blank>"])


def save_with_pieces(folder, parts, pieces, **special):
    import tokenizers

    for part in parts:
        part.save_pretrained(folder)
    model = tokenizers.models.BPE({token: i for i, token in enumerate(pieces)}, merges=[])
    backend = tokenizers.Tokenizer(model)
    backend.decoder = tokenizers.decoders.Metaspace()
    transformers.ParakeetTokenizer(
        tokenizer_object=backend, unk_token="<unk>", pad_token="<pad>", **special
    ).save_pretrained(folder)
    return str(folder)
