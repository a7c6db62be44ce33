"""The comparisons themselves: they allow additions, and report what would break a caller."""

from typing import Literal

import pytest
from pydantic import Field, create_model

from tests.compat import signatures


def losses(old, new):
    return list(signatures.losses(*(signatures.describe(each, {}) for each in (old, new)), "it"))


@pytest.mark.parametrize(
    ("new", "loss"),
    [
        (lambda a, b=1, more=None, *, c=2, extra=3: None, None),
        (lambda a=0, b=1, c=2: None, None),
        (lambda a, *, c=2: None, "it no longer takes b"),
        (lambda first, b=1, *, c=2: None, "it no longer takes a"),
        (lambda a, *, b=1, c=2: None, "it no longer takes b as argument 2"),
        (lambda a, more=0, b=1, *, c=2: None, "it no longer takes b as argument 2"),
        (lambda a, /, b=1, *, c=2: None, "it no longer takes a"),
        (lambda a, b=5, *, c=2: None, "it(b) no longer defaults to 1"),
        (lambda a, b=1, *, c: None, "it(c) no longer defaults to 2"),
        (lambda a, b=1, *, c=2, extra: None, "it now requires extra"),
    ],
)
def test_a_call_must_bind_as_it_did(new, loss):
    assert next(iter(losses(lambda a, b=1, *, c=2: None, new)), None) == loss


@pytest.mark.parametrize(
    ("change", "loss"),
    [
        ({"extra": (int, 0), "mode": (Literal["a", "b", "c"] | None, "a")}, None),
        ({"size": (float, Field(1, le=99))}, None),
        ({"size": None}, "it.size is gone"),
        ({"size": (str, "1")}, "it.size is no longer of type integer"),
        ({"size": (int, Field(1, le=5))}, "it.size has a tighter maximum: 5"),
        ({"mode": (Literal["a"], "a")}, "it.mode no longer allows ['b']"),
        ({"mode": (Literal["a", "b"], "b")}, "it.mode no longer defaults to a"),
        ({"extra": (int, ...)}, "it.extra has become required"),
    ],
)
def test_a_body_must_validate_as_it_did(change, loss):
    fields = {"mode": (Literal["a", "b"], "a"), "size": (int, Field(1, le=9))}
    changed = {name: field for name, field in (fields | change).items() if field}
    found = losses(create_model("Old", **fields), create_model("New", **changed))
    assert next(iter(found), None) == loss
