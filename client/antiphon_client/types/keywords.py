"""`/v1/keywords`: lists that are stored under a name."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from antiphon_client.types.fields import Many
from antiphon_client.types.transcription import Weight


class KeywordListContent(BaseModel):
    """As in a transcription request."""

    model_config = ConfigDict(extra="forbid")

    keywords: Many[str] = []
    keyword_weights: Annotated[dict[str, Weight], Field(fail_fast=True)] = {}


class KeywordListName(BaseModel):
    name: str
    object: Literal["keyword_list"] = "keyword_list"


class KeywordList(KeywordListName):
    keyword_weights: dict[str, float]  # of every keyword, in its order and spelling
    warnings: list[str] = []  # what was a guess, in reading an upload


class KeywordLists(BaseModel):
    object: Literal["list"] = "list"
    data: list[KeywordListName]
