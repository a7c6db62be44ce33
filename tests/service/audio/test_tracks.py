"""Files with several audio tracks."""

import pytest

from antiphon.audio import TrackChoice
from antiphon.audio.tracks import Track, choose_track
from antiphon.errors import InvalidRequest
from tests.service.audio.decoding import decode
from tests.service.gateway.media import pitch_of, sndfile, tone, with_tracks

TRACKS = [(300, "eng", "Commentary"), (400, "ger", ""), (500, "eng", ""), (600, "fra", "")]


@pytest.fixture(scope="module", params=["matroska", "mp4"])
def film(request):
    tracks = [(tone(0.5, pitch=pitch), *labels) for pitch, *labels in TRACKS]
    return with_tracks(*tracks, container=request.param, default=2)


@pytest.mark.parametrize(
    ("choice", "pitch", "warns"),
    [
        (TrackChoice(0), 300, False),
        (TrackChoice(3, ["de"]), 600, False),
        (TrackChoice(None, ["de"]), 400, False),
        (TrackChoice(None, ["es", "fr"]), 600, False),
        (TrackChoice(None, ["fr", "de"]), 600, True),
        (TrackChoice(None, ["en"]), 500, True),
        (TrackChoice(None, ["es"]), 500, True),
        (TrackChoice(), 500, True),
    ],
)
def test_a_track_is_picked_by_number_then_language_then_default(film, choice, pitch, warns):
    samples, reader = decode(film, track=choice)
    assert pitch_of(samples) == pytest.approx(pitch, abs=3)
    assert len(reader.warnings) == warns


def test_the_warning_names_the_other_tracks(film):
    assert decode(film)[1].warnings == [
        "only audio track 2 (eng) was transcribed; "
        "`audio_track` chooses another: 0 (eng, 'Commentary'), 1 (ger), 3 (fra)"
    ]


def test_a_track_that_does_not_exist_is_refused_with_those_that_do(film):
    with pytest.raises(InvalidRequest, match=r"track 4; it has 0 \(eng.*3 \(fra\)$"):
        decode(film, track=TrackChoice(4))
    with pytest.raises(InvalidRequest, match=r"track 1; it has 0$"):
        decode(sndfile(tone(1)), track=TrackChoice(1))


def test_a_track_in_an_unknown_codec_keeps_its_number_and_is_named():
    tracks = [Track(0, is_default=True, is_readable=False), Track(1)]
    chosen, (warning,) = choose_track(tracks, TrackChoice())
    assert (chosen.number, warning[-23:]) == (1, "0 (in an unknown codec)")
    with pytest.raises(InvalidRequest, match="lacks a readable audio track 0"):
        choose_track(tracks, TrackChoice(0))
