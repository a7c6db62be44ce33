"""Reads all that a stored LM holds, and names the commands that wrote the stored answers."""

import numpy as np

from tests.compat.snapshots import CHAT_MODEL

# `--predict` stamps each answer with a digest of such settings, and resumes only if it matches.
_SETTINGS = (
    *("--predict", "prompts.txt", "--predict-repeat", 2, "--logprobs", 1, "--max-tokens", 2),
    *("--temperature", 0.5, "--top-p", 0.9, "--top-k", 20, "--seed", 7, "--stop", "###"),
    *("--repetition-penalty", 1.1, "--presence-penalty", 0.1, "--frequency-penalty", 0.2),
    *("--logit-bias", "100=-5", "--ignore-eos", "--chat-template-kwargs", '{"tide": "high"}'),
    *("--system-prompt", "You are {bot_name}.", "--bot-name", "Pilot"),
)
PREDICT_REMOTE = ("chat", "assistant", *_SETTINGS, "-o", "remote.answers.jsonl")
PREDICT_LOCAL = (
    *("chat", CHAT_MODEL, *_SETTINGS, "-o", "local.answers.jsonl", "--engine", "hf"),
    *("--dtype", "float32", "--context-length", 512, "--dynamic-ntk"),
)


def lm_fields(lm):
    return {
        "unit": lm.unit,
        "order": lm.order,
        "num_ngrams": lm.num_ngrams,
        "name": lm.name,
        "words": list(lm.words),
        "letter_case": lm.letter_case,
        "blank": lm.vocab.blank if lm.vocab else None,
    }


def lm_scores(lm, text):
    """[steps, labels + 1]: each label's score and the end's, along every line of the text.

    The lines reach every n-gram that was built from them. Read backwards, they back off.
    """
    labels, rows = {word.upper(): label for label, word in enumerate(lm.words)}, []
    for line in text.upper().replace(".", "").splitlines():
        units = line.split() if lm.unit == "word" else line.replace(" ", "|")
        for sequence in (units, units[::-1]):
            state = lm.start
            for unit in (*sequence, None):
                scores, states = lm.advance([state])
                rows.append([*scores[0], lm.final([state])[0]])
                state = states[0, labels.get(unit, 0)]
    return np.array(rows, np.float32)
