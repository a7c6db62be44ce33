"""Runs NeMo's TDT decoders on our encoder output, in the peers' environment.

Clips with the same keywords are batched, by length. Building a decoder and its boosting tree
(GPU-PB) is not timed.
"""

import time
from functools import cache
from typing import Any

import numpy as np

from benchmarks.decoding import Timed
from benchmarks.logits import pad

_BATCH_SIZE = 16


def nemo_tdt(inputs: str, lists: list[list[list[int]]], beam: int, weight: float) -> Timed:
    """Each clip's tokens. `inputs` holds the weights and frames, and `lists` the phrases."""
    import torch

    torch.set_num_threads(1)
    with np.load(inputs) as stored:
        clips = np.split(stored["frames"], np.cumsum(stored["lengths"])[:-1])
    groups: dict[tuple[tuple[int, ...], ...], list[int]] = {}
    for index in np.argsort([len(clip) for clip in clips]).tolist():
        groups.setdefault(tuple(map(tuple, lists[index])), []).append(index)
    outputs, seconds = [[] for _ in clips], 0.0
    for phrases, indices in groups.items():
        decoder = _decoder(inputs, phrases, beam, weight)
        for first in range(0, len(indices), _BATCH_SIZE):
            batch = indices[first : first + _BATCH_SIZE]
            frames, lengths = map(torch.from_numpy, pad([clips[index] for index in batch]))
            start = time.process_time()
            [hypotheses] = decoder(encoder_output=frames.transpose(1, 2), encoded_lengths=lengths)
            seconds += time.process_time() - start
            for index, hypothesis in zip(batch, hypotheses, strict=True):
                outputs[index] = [int(token) for token in hypothesis.y_sequence]
    return Timed(outputs, seconds)


def _decoder(inputs: str, phrases: tuple[tuple[int, ...], ...], beam: int, weight: float) -> Any:
    from nemo.collections.asr.parts.submodules.rnnt_greedy_decoding import GreedyBatchedTDTInfer
    from nemo.collections.asr.parts.submodules.tdt_beam_decoding import BeamBatchedTDTInfer

    prediction, joint, durations, max_symbols = _modules(inputs)
    blank = prediction.blank_idx
    settings = {"blank_index": blank, "durations": durations, "max_symbols_per_step": max_symbols}
    if phrases:
        settings |= {"fusion_models": [_tree(phrases, blank)], "fusion_models_alpha": [weight]}
    if beam == 1:
        return GreedyBatchedTDTInfer(prediction, joint, use_cuda_graph_decoder=False, **settings)
    # The defaults of NeMo's `BeamRNNTInferConfig`.
    modes = {"pruning_mode": "late", "blank_lm_score_mode": "lm_weighted_full"}
    return BeamBatchedTDTInfer(
        prediction, joint, beam_size=beam, allow_cuda_graphs=False, **modes, **settings
    )


@cache
def _tree(phrases: tuple[tuple[int, ...], ...], vocab_size: int) -> Any:
    from nemo.collections.asr.parts.context_biasing import boosting_graph_batched as boosting

    defaults = boosting.BoostingTreeModelConfig()
    graph = boosting.ContextGraph(defaults.context_score, defaults.depth_scaling)
    names = [str(phrase) for phrase in phrases]
    graph.build(token_ids=list(map(list, phrases)), scores=[0.0] * len(phrases), phrases=names)
    return boosting.GPUBoostingTreeModel.from_context_graph(
        graph, vocab_size, defaults.unk_score, defaults.final_eos_score, use_triton=False
    )


@cache
def _modules(inputs: str) -> tuple[Any, Any, list[int], int]:
    import torch
    from nemo.collections.asr.modules import RNNTDecoder, RNNTJoint

    with np.load(inputs) as stored:
        tensors = {name: torch.from_numpy(stored[name]) for name in stored}
    (labels, width), durations = tensors["prediction.embed.weight"].shape, tensors["durations"]
    layers = sum("weight_hh" in name for name in tensors)
    prediction = RNNTDecoder({"pred_hidden": width, "pred_rnn_layers": layers}, labels - 1)
    sizes = dict.fromkeys(("encoder_hidden", "pred_hidden", "joint_hidden"), width)
    joint = RNNTJoint(sizes | {"activation": "relu"}, labels - 1, num_extra_outputs=len(durations))
    joint.enc = torch.nn.Identity()  # the frames have been projected
    for module in (prediction, joint):
        module.load_state_dict({name: tensors[name] for name in module.state_dict()})
    return prediction.eval(), joint.eval(), durations.tolist(), int(tensors["max_symbols"])
