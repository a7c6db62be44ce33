from typing import NamedTuple

from antiphon.speech.batcher import (
    LIVE_FINAL_SLACK,
    PREVIEW_SLACK,
    file_slack,
    next_batch,
)
from antiphon.speech.recognizer import BatchLimits

LIMITS = BatchLimits(rows=3, padded_seconds=16, waste=0.1)


class Clip(NamedTuple):
    seconds: float
    due: float
    group: str | None = None


def lengths(*clips):
    return [clip.seconds for clip in next_batch(clips, LIMITS)]


def test_the_most_urgent_clip_runs_even_if_it_exceeds_the_budget():
    assert lengths(Clip(2, due=5), Clip(30, due=1), Clip(30, due=2)) == [30]


def test_clips_share_a_batch_within_the_limits_on_rows_size_and_padding():
    assert lengths(*(Clip(1, due) for due in range(5))) == [1, 1, 1]
    assert lengths(*(Clip(7, due) for due in range(5))) == [7, 7]
    assert lengths(Clip(4, 0), Clip(1, 1), Clip(7, 2), Clip(4.4, 3)) == [4, 4.4]


def test_clips_of_different_groups_stay_apart():
    assert lengths(Clip(4, 0, "a"), Clip(4.1, 1, "b"), Clip(4.2, 2, "a")) == [4, 4.2]


def test_finals_come_before_previews_and_short_files_before_long_ones_which_never_starve():
    assert LIVE_FINAL_SLACK < PREVIEW_SLACK < file_slack(5) < file_slack(100)
    assert file_slack(6 * 3600) <= 20
