"""The search and its fusion, over a made-up model whose next token follows from a rule."""

import itertools
import math

import numpy as np
import pytest

from antiphon.speech.whisper.backends.base import NONE, Candidates, TokenTree
from antiphon.speech.whisper.decoder import WhisperDecoder
from antiphon.speech.whisper.fusion import CappedScorer
from antiphon.speech.whisper.search import BeamSearch, SearchRow
from antiphon_kernels import DecodeError, NGramLM, Vocabulary
from tests.kernels.lm.kenlm_files import binary
from tests.service.speech.harness import write_arpa

VOCAB = Vocabulary(["▁see", "▁Ok", "afor", "▁oak", "▁for", "▁Ford", ".", "<end>", "<start>"], 7)
SEE, OK, AFOR, OAK, FOR, FORD, STOP, END, START = range(len(VOCAB))


class RuleSession:
    """`rule` maps the tokens so far to the probabilities of some next ones."""

    def __init__(self, rules):
        self.tree, self.rules, self.steps = TokenTree(len(rules), 8000), rules, 0

    def run(self, nodes, outputs, suppression):
        self.steps += 1
        log_probs = np.full((len(self.rules), outputs, END + 1), -30, np.float32)
        for clip, column in np.ndindex(log_probs.shape[:2]):
            path = self.tree.tokens[clip, self.tree.path(clip, nodes.stop - outputs + column)]
            if path[-1] != NONE:
                for token, chance in self.rules[clip](tuple(path[path != START].tolist())).items():
                    log_probs[clip, column, token] = math.log(chance)
        tokens = np.argsort(-log_probs, axis=2, kind="stable")
        return Candidates(tokens, np.take_along_axis(log_probs, tokens, 2))


def search(rules, keywords=None, beam=5, n_best=1, lm=None, prefixes=None, **row):
    decoder = WhisperDecoder(VOCAB, lm, lm_weight=1 if lm else None)
    options = decoder.options(keywords and decoder.compile_keywords(keywords))
    scorer = CappedScorer(decoder.tables, [options] * len(rules))
    row = {"max_tokens": 200} | row
    rows = [SearchRow([START] * length, **row) for length in prefixes or [1] * len(rules)]
    return BeamSearch(RuleSession(rules), rows, scorer, END, beam, n_best).run()


def text(rule, *arguments, **options):
    return VOCAB.text(search([rule], *arguments, **options)[0][0].tokens)


def random_rule(seed):
    def rule(tokens):
        if len(tokens) == 3:
            return {END: 1}
        chances = np.random.default_rng([seed, *tokens]).dirichlet([2] * 2)
        return dict(zip((SEE, OAK), chances, strict=True))

    return rule


def test_a_wide_beam_ranks_all_paths_as_counting_them_does_for_each_clip_of_a_batch():
    rules = [random_rule(seed) for seed in range(6)]
    found = search(rules, beam=8, n_best=8, prefixes=[1, 4, 2, 1, 9, 3])
    for rule, paths in zip(rules, found, strict=True):
        chances = {
            tokens: math.prod(rule(tokens[:at])[tokens[at]] for at in range(3))
            for tokens in itertools.product((SEE, OAK), repeat=3)
        }
        assert [tuple(path.tokens) for path in paths[:8]] == sorted(chances, key=chances.get)[::-1]
        assert math.exp(paths[0].score) == pytest.approx(max(chances.values()), rel=1e-4)
        assert sum(paths[0].log_probs) == pytest.approx(paths[0].score, abs=1e-4)


def test_a_probing_lm_ranks_paths_as_its_trie_does():
    vocab = Vocabulary(["▁the", "▁c", "at", "▁hat", "▁a", "▁that", ".", "<end>", "<start>"], END)

    def rule(tokens):
        chances = np.random.default_rng(tokens).dirichlet([2] * STOP)
        return {END: 1} if len(tokens) == 5 else dict(enumerate(chances))

    def best(lm):
        decoder = WhisperDecoder(vocab, lm, lm_weight=1)
        scorer = CappedScorer(decoder.tables, [decoder.options(None)])
        rows = [SearchRow([START], max_tokens=9)]
        return BeamSearch(RuleSession([rule]), rows, scorer, END, 5, 1).run()[0][0]

    probing, trie = (best(NGramLM.load(binary(name), cache=False)) for name in ("probing", "trie"))
    assert list(probing.tokens) == list(trie.tokens) != list(best(None).tokens)
    assert probing.score == pytest.approx(trie.score, abs=1e-4)


def garden_path(tokens):
    steps = {(): {SEE: 0.6, OAK: 0.4}, (SEE,): {FOR: 0.4, OAK: 0.3, SEE: 0.3}, (OAK,): {FOR: 1}}
    return steps.get(tokens, {END: 1})


def test_greedy_takes_the_likeliest_token_and_a_beam_the_likeliest_path():
    assert (text(garden_path, beam=1), text(garden_path)) == ("see for", "oak for")


def test_sampling_follows_the_temperature():
    def share_of_see(temperature):
        paths = search(
            [garden_path] * 300, beam=1, temperature=temperature, rng=np.random.default_rng(0)
        )
        return np.mean([each[0].tokens[0] == SEE for each in paths])

    assert share_of_see(1.0) == pytest.approx(0.6, abs=0.07)
    assert share_of_see(0.1) > 0.95


def misheard(chance):
    steps = {
        (): {SEE: 1},
        (SEE,): {OAK: 0.5, OK: chance},
        (SEE, OAK): {FOR: 0.5},
        (SEE, OK): {AFOR: 0.1, FOR: 0.2},
    }
    return lambda tokens: steps.get(tokens, {END: 0.9})


def test_a_keyword_wins_where_it_is_plausible_and_by_its_weight():
    assert text(misheard(0.01)) == "see oak for"
    assert text(misheard(0.01), ["Okafor"]) == "see Okafor"
    assert text(misheard(1e-5), ["Okafor"]) == "see oak for"
    assert text(misheard(1e-5), {"Okafor": 8}) == "see Okafor"
    assert text(misheard(0.3), {"oak": -2}) == "see Ok for"


def test_a_keyword_that_is_only_begun_earns_nothing():
    paths = search([misheard(0.3)], ["Okafor"], n_best=3)[0]
    [begun] = [path for path in paths if path.tokens == [SEE, OK, FOR]]
    assert begun.score == pytest.approx(sum(begun.log_probs), abs=1e-4)


def test_a_word_lm_decides_between_words_that_sound_alike(tmp_path):
    lm = NGramLM.load(write_arpa(tmp_path / "lm.arpa", {"see": -1, "okafor": -1, "oak": -4}))
    assert text(misheard(0.05), lm=lm) == "see Okafor"


@pytest.mark.parametrize("weight", [1, 10])
def test_a_cheap_keyword_is_never_written_at_a_profit(weight):
    def rule(tokens):
        return {END: 0.9, FORD: 0.02} if len(tokens) > 1 else {SEE: 0.999, FORD: 1e-3}

    paths = search([rule], {"Ford": weight, "Ford Ford": weight}, n_best=5)[0]
    assert all(path.score <= 1e-4 for path in paths)
    assert paths[0].tokens.count(FORD) <= (weight > 1) * 3


def test_no_keyword_follows_the_end_of_the_speech():
    def rule(tokens):
        return {END: 0.9, FORD: 0.005} if tokens else {SEE: 1}

    assert text(rule, {"Ford": 10}) == "see"


@pytest.mark.parametrize(
    "steps",
    [
        {(): {SEE: 1}, (SEE,): {END: 0.9, FORD: 0.005}},  # far less likely than the end
        {(): {SEE: 0.99, OAK: 0.002}},  # far behind the best
    ],
)
def test_a_plain_clip_is_searched_alike_beside_one_with_keywords(steps):
    decoder = WhisperDecoder(VOCAB)
    options = [decoder.options(None), decoder.options(decoder.compile_keywords(["Okafor"]))]

    def first_clips_tree(clips, scorer):
        session = RuleSession([lambda tokens: steps.get(tokens, {END: 0.5})] * clips)
        paths = BeamSearch(session, [SearchRow([START], 9)] * clips, scorer, END, 2).run()[0]
        tokens = session.tree.tokens[0]
        return tokens[tokens != NONE].tolist(), paths

    assert first_clips_tree(2, CappedScorer(decoder.tables, options)) == first_clips_tree(1, None)


@pytest.mark.parametrize("turn", [[SEE], [SEE, OAK, STOP], [SEE] * 5 + [OAK] * 11])
def test_a_loop_is_cut_back_to_its_first_turn(turn):
    [[path]] = search([lambda tokens: {([FOR] + turn * 200)[len(tokens)]: 1}], beam=1)
    assert path.is_cut
    assert path.tokens == [FOR, *turn]
    assert len(path.nodes) == len(path.log_probs) == len(path.tokens) + 1


def test_a_path_that_ends_beats_one_that_loops_and_length_is_bounded():
    assert text(lambda tokens: {SEE: 0.99, END: 0.01 if len(tokens) == 2 else 1e-9}) == "see see"
    [[path]] = search([lambda tokens: {SEE: 1}], beam=1, max_tokens=7)
    assert (len(path.tokens), path.is_cut) == (7, True)


def test_output_that_is_no_number_is_an_error():
    with pytest.raises(FloatingPointError):
        search([lambda tokens: dict.fromkeys(range(END + 1), math.nan)])


def test_a_beam_too_wide_is_refused_by_name():
    with pytest.raises(DecodeError, match="with Whisper, beam_size is at most 16, not 17"):
        WhisperDecoder(VOCAB, beam_size=17)
