"""The current caller's stored responses."""

import logging
from functools import cached_property

from pydantic import BaseModel, ValidationError

from antiphon.errors import AntiphonError, InvalidRequest, NotFound
from antiphon.gateway import metrics
from antiphon.gateway.identity import ANONYMOUS
from antiphon.gateway.resources.accounts import current_account, in_thread
from antiphon.gateway.state import GatewayState
from antiphon.stored_responses import FORMAT_VERSION
from antiphon.system.callers import caller_id
from antiphon.system.fair_share import FairThreads
from antiphon_client.types.response import Response
from antiphon_client.types.response_items import Item

log = logging.getLogger(__name__)

_COPIES, _OBJECT_BYTES = 4, 700  # what a byte and an object of a record take in memory
_writer = FairThreads("responses", 1)  # more would only wait for the folder's lock


class Record(BaseModel):
    """It holds its whole conversation, so a chain outlasts its earlier responses."""

    version: int = FORMAT_VERSION
    input: list[Item]
    response: Response

    @cached_property
    def memory_bytes(self) -> int:
        """The first use takes as long as writing it out."""
        return size_in_memory(self.model_dump_json().encode())


def size_in_memory(content: bytes) -> int:
    """About what this JSON takes once it is parsed and in use."""
    return _COPIES * len(content) + _OBJECT_BYTES * content.count(b"{")


class Records:
    def __init__(self, gateway: GatewayState) -> None:
        self._store = gateway.responses
        # With no keys a caller is only an address, which may change. The id is then the secret.
        self._owner = caller_id.get() if gateway.settings.caller_keys else ANONYMOUS

    async def get(self, response_id: str, param: str = "response_id") -> Record:
        """The current account is charged for it."""
        account = current_account()
        size = await in_thread(lambda: self._store.size(self._owner, response_id))
        account.memory.add(size or 0)
        content = await in_thread(lambda: self._store.get(self._owner, response_id))
        if content is None:
            raise _missing(response_id, param)
        account.memory.add(await account.run(lambda: size_in_memory(content)))
        try:
            record = await account.run(lambda: Record.model_validate_json(content))
        except ValidationError:
            record = None
        if record is None or record.version != FORMAT_VERSION:
            message = f"the file of {response_id} is damaged, or is not of version {FORMAT_VERSION}"
            raise InvalidRequest(message, param=param, code="invalid_stored_response")
        return record

    async def put(self, record: Record) -> bool:
        """Whether it could be stored. An answer is not withheld for want of that."""
        content = await current_account().run(lambda: record.model_dump_json().encode())
        arguments = self._owner, record.response.id, content
        try:
            held = await _writer.run(len(content), self._store.put, *arguments)
        except AntiphonError as error:
            log.warning("%s is not stored: %s", record.response.id, error.message)
            metrics.UNSTORED_RESPONSES.inc()
            return False
        metrics.STORED_RESPONSE_BYTES.set(held)
        return True

    async def delete(self, response_id: str) -> None:
        if not await in_thread(lambda: self._store.delete(self._owner, response_id)):
            raise _missing(response_id, "response_id")


def _missing(response_id: str, param: str) -> NotFound:
    """The same for another key's response as for one that never was."""
    return NotFound(
        f"this key has no response {response_id[:100]!r}: it was not stored, or it has expired or "
        "been removed",
        param=param,
        code=f"{param.removesuffix('_id')}_not_found",
    )
