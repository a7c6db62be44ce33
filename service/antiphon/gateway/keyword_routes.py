"""`/v1/keywords`: store, read and delete the lists that requests name in `keyword_list`."""

from fastapi import APIRouter, Request, Response

from antiphon.config import Limits
from antiphon.errors import InvalidRequest
from antiphon.gateway.http.bodies import documented, json_response, limited, read_json, refuse_form
from antiphon.gateway.resources.accounts import current_account, in_thread
from antiphon.gateway.state import CurrentGateway
from antiphon.gateway.transcription.options import check_limits, list_warnings
from antiphon.speech.keyword_file import parse_keywords
from antiphon.speech.types import DecodeOptions
from antiphon_client.types.keywords import (
    KeywordList,
    KeywordListContent,
    KeywordListName,
    KeywordLists,
)
from antiphon_kernels.errors import TextError
from antiphon_kernels.files import decode_text

router = APIRouter(tags=["keyword lists"])

_FILE_COPIES = 40  # of a file's bytes, as rows of short cells


@router.get("/v1/keywords")
async def list_keyword_lists(gateway: CurrentGateway) -> KeywordLists:
    names = await in_thread(gateway.keywords.names)
    return KeywordLists(data=[KeywordListName(name=name) for name in names])


@router.get("/v1/keywords/{name}", response_model=KeywordList)
async def get_keyword_list(name: str, gateway: CurrentGateway) -> Response:
    weights = await gateway.stored_keywords(name, "name")
    return await current_account().run(
        lambda: json_response(KeywordList(name=name, keyword_weights=dict(weights)))
    )


@router.put(
    "/v1/keywords/{name}", response_model=KeywordList, openapi_extra=documented(KeywordListContent)
)
async def put_keyword_list(name: str, request: Request, gateway: CurrentGateway) -> Response:
    """Store JSON, or a keyword file as it is. The next request gets it."""
    weights, warnings = await _read(request, gateway.limits)

    def store() -> Response:
        check_limits(DecodeOptions(keyword_weights=weights), gateway.limits)
        gateway.keywords.put(name, weights)
        notes = warnings + list_warnings(weights)
        return json_response(KeywordList(name=name, keyword_weights=weights, warnings=notes))

    return await in_thread(store)


@router.delete("/v1/keywords/{name}")
async def delete_keyword_list(name: str, gateway: CurrentGateway) -> KeywordListName:
    """Remove a list, unless it is a model's default."""
    if users := gateway.users_of_keyword_list(name):
        raise InvalidRequest(
            f"{name!r} is the default keyword list of the model {users[0]!r}; store an empty one "
            "under this name, or change the model's `keyword_list` first",
            param="name",
            code="keyword_list_in_use",
        )
    await in_thread(lambda: gateway.keywords.delete(name))
    return KeywordListName(name=name)


async def _read(request: Request, limits: Limits) -> tuple[dict[str, float], list[str]]:
    """Each keyword's weight, and warnings."""
    refuse_form(request)
    account = current_account()
    if request.headers.get("content-type", "").lower().startswith("application/json"):
        content = await read_json(request, KeywordListContent, limits)
        return await account.run(lambda: _weights(content)), []
    raw, warnings = await limited(request, limits, "json_bytes").body(), list[str]()
    account.memory.add(_FILE_COPIES * len(raw))

    def parse() -> dict[str, float]:
        try:
            text = decode_text(raw, "the file")
        except TextError as error:
            raise InvalidRequest(str(error)) from error
        return parse_keywords(text, "the file", limits.keywords, warnings.append)

    return await account.run(parse), warnings


def _weights(content: KeywordListContent) -> dict[str, float]:
    given = dict.fromkeys(content.keywords, 1.0) | content.keyword_weights
    return {term: weight for each, weight in given.items() if (term := " ".join(each.split()))}
