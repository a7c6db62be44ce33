"""Channels that cancel in the mix, and channels that leak into each other."""

import numpy as np
import pytest

from tests.service.audio.decoding import decode
from tests.service.gateway.media import sndfile, speech

WALK, JARGON = speech("walk"), speech("jargon")


def wav(*channels, subtype="FLOAT"):
    return sndfile(np.stack(channels, axis=1), subtype=subtype)


def hiss(like, decibels, seed=0):
    level = like.std() * 10 ** (decibels / 20)
    return np.random.default_rng(seed).normal(0, level, len(like)).astype(np.float32)


def delayed(samples, seconds):
    return np.pad(samples, (round(seconds * 16_000), 0))[: len(samples)]


def error(samples, expected):
    """In decibels."""
    return 10 * np.log10(np.square(samples - expected).sum() / np.square(expected).sum() + 1e-12)


@pytest.mark.parametrize(("noise", "gain"), [(-40, 1), (-15, 1), (-5, 1), (-15, 0.6)])
def test_reversed_channels_with_their_own_hiss_are_as_good_as_one(noise, gain):
    mixed, _ = decode(wav(WALK + hiss(WALK, noise), hiss(WALK, noise, 1) - gain * WALK))
    assert error(mixed, WALK * (1 + gain) / 2) < noise


@pytest.mark.parametrize("span", [(0, 2.3), (1.7, 4.4), (3.2, 3.6), (5.5, 7)])
def test_channels_that_cancel_for_a_while_lose_nothing(span):
    right = JARGON.copy()
    right[round(span[0] * 16_000) : round(span[1] * 16_000)] *= -1
    mixed, _ = decode(wav(JARGON, right + hiss(JARGON, -30)))
    assert error(mixed, JARGON) < -20


@pytest.mark.parametrize("signs", [(1, -1, 0), (0, 1, -1), (1, 1, -1, -1), (1, -1, 0, 0, 1, -1)])
def test_more_than_two_channels_do_not_cancel(signs):
    mixed, _ = decode(wav(*(sign * WALK + hiss(WALK, -30, n) for n, sign in enumerate(signs))))
    assert error(mixed, WALK * np.abs(signs).mean()) < -20


def test_a_pair_does_not_cancel_beside_another_speaker():
    other = JARGON[: len(WALK)]
    mixed, _ = decode(wav(other, WALK, -WALK))
    assert error(mixed, (other + 2 * WALK) / 3) < -15


@pytest.mark.parametrize(
    "right",
    [WALK * 0, WALK / 3, JARGON[: len(WALK)], *(delayed(WALK, ms / 1000) for ms in (1, 2, 3))],
)
def test_ordinary_stereo_gives_exactly_its_mean(right):
    np.testing.assert_array_equal(decode(wav(WALK, right))[0], (WALK + right) / 2)


def call(level=1):
    """One side speaks, and the other cuts in on its last 1.7 s."""
    length = 3 * 16_000 + len(JARGON)
    return np.pad(WALK, (0, length - len(WALK))), level * np.pad(JARGON, (3 * 16_000, 0))


def room(samples):
    decay = np.exp(-np.arange(4000) / 500)
    response = np.random.default_rng(0).normal(0, 0.04, 4000) * decay
    response[0] = 0.8
    return np.fft.irfft(np.fft.rfft(samples, 1 << 18) * np.fft.rfft(response, 1 << 18))[
        : len(samples)
    ]


@pytest.mark.parametrize(
    ("path", "subtype", "level"),
    [
        (lambda samples: samples, "PCM_16", 1),
        (lambda samples: samples, "PCM_16", 0.15),
        (lambda samples: -delayed(samples, 0.02), "ULAW", 1),
        (lambda samples: 3 * delayed(np.diff(samples, prepend=0), 0.3), "PCM_16", 1),
        (lambda samples: room(delayed(samples, 0.1)), "PCM_16", 1),
        (lambda samples: samples + delayed(samples, 0.25), "PCM_16", 1),
    ],
    ids=["direct", "quiet-speaker", "telephone", "late-and-filtered", "room", "two-paths"],
)
def test_a_leak_is_left_out_and_real_overlap_is_kept(path, subtype, level):
    left, right = call(level)
    content = wav(left + path(right) / 32, right + path(left) / 32, subtype=subtype)
    for channel, own, alone in ((0, left, np.s_[84_000:]), (1, right, np.s_[:43_000])):
        samples, reader = decode(content, channel=channel)
        assert error(samples, own) < -25
        assert np.square(samples[alone]).mean() < 1e-4 * np.square(own).mean() / 32**2
        assert f"channel {1 - channel} leaks into channel {channel}" in reader.warnings[0]


@pytest.mark.parametrize("level", [0.2, 0.07])
def test_a_quiet_speaker_who_overlaps_throughout_is_kept(level):
    quiet, loud = level * WALK, JARGON[: len(WALK)]
    samples, _ = decode(wav(quiet + delayed(loud, 0.01) / 32, loud + quiet / 32), channel=0)
    assert error(samples, quiet) < -12


@pytest.mark.parametrize("form", ["MP3", "OGG"])
def test_a_leak_is_left_out_after_a_lossy_codec(form):
    left, right = call()
    sides = [left + delayed(right, 0.04) / 32, right + delayed(left, 0.04) / 32]
    samples, _ = decode(sndfile(np.stack(sides, axis=1), format=form), channel=0)
    assert np.square(samples[84_000:]).mean() < 0.01 * np.square(sides[0][84_000:]).mean()
    assert error(samples[: len(left)], left) < -15


@pytest.mark.parametrize(
    "channels",
    [call(), call(0.03), (WALK, WALK), (WALK, WALK * 0), (WALK, hiss(WALK, -40))],
    ids=["clean", "quiet-speaker", "twice-the-same", "silent", "hiss"],
)
def test_channels_with_no_leak_are_unchanged(channels):
    for channel, expected in enumerate(channels):
        samples, reader = decode(wav(*channels), channel=channel)
        np.testing.assert_array_equal(samples, expected)
        assert reader.warnings == []


def test_one_of_very_many_channels_is_read_alone():
    samples, reader = decode(wav(*[WALK[16_000:32_000]] * 99, WALK[16_000:32_000] / 32), channel=99)
    np.testing.assert_array_equal(samples, WALK[16_000:32_000] / 32)
    assert reader.warnings == []
