"""What the routes share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from antiphon.config import Settings
from antiphon.gateway.http.request_tracking import DrainState
from antiphon.gateway.languages import asked_languages
from antiphon.gateway.resources.accounts import GatewayResources, current_account, in_thread
from antiphon.gateway.workers.catalog import ModelCatalog, Route
from antiphon.gateway.workers.load import Quota
from antiphon.gateway.workers.replica import Replica
from antiphon.gateway.workers.speech_router import SpeechRouter
from antiphon.link.messages import ModelInfo
from antiphon.speech.messages import LmInfo, PrepareLm
from antiphon.speech.types import NO_LM, SpeechSpec
from antiphon.stored_keywords import BYTES_PER_KEYWORD, KeywordStore, Weights
from antiphon.stored_lms.registry import LmRegistry, LmVersion
from antiphon.stored_responses import ResponseStore
from antiphon.system.fair_share import FairSemaphore, FairThreads
from antiphon.system.resources import usable_cores
from antiphon_client.types.transcription import DecodingFields, Task


class GatewayState:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.limits = settings.limits
        self.resources = GatewayResources(settings.limits)
        self.catalog = ModelCatalog(settings)
        self.lms = LmRegistry(settings)
        self.keywords = KeywordStore(settings.data_dir)
        self.responses = ResponseStore(
            settings.data_dir,
            self.limits.stored_response_bytes,
            self.limits.stored_response_seconds,
        )
        self.router = SpeechRouter(self.lms)
        self.drain = DrainState()
        self.audio_threads = FairThreads("audio", usable_cores() + 2)  # that decode files
        self._bodies_arriving = Quota("requests are being uploaded (limits.queued_requests)")
        self.conversations = Quota("conversations are open (limits.live_streams)")
        # One large build at a time, for the memory that each takes, and one small one beside it.
        self.lm_builds = FairSemaphore(1, size_classes=(4 << 20,))
        self.started = False  # set once the configured models and LMs have loaded

    @property
    def ready(self) -> bool:
        return self.started and self.catalog.ready and not self.drain.is_requested

    @contextmanager
    def admitting(self, kind: str) -> Iterator[None]:
        """Read a body within this, so that overload is refused before a byte of it is kept."""
        self.catalog.check_any_room(kind)
        most = self.limits.queued_requests * max(1, len(list(self.catalog)))
        with self._bodies_arriving.holding(most):
            yield

    async def speech_route(self, fields: DecodingFields, task: Task = "transcribe") -> Route:
        lm = await self.lms.latest(fields.lm) if fields.lm and fields.lm != NO_LM else None
        return partial(
            self.router.capable_models, lm=lm, languages=asked_languages(fields), task=task
        )

    def users_of_lm(self, name: str) -> list[str]:
        """The speech models whose default it is."""
        return self._users_of(name, lambda model: model.default_lm)

    def users_of_keyword_list(self, name: str) -> list[str]:
        """Likewise."""
        return self._users_of(name, lambda model: model.default_keyword_list)

    def _users_of(
        self, name: str, default: Callable[[SpeechSpec | ModelInfo], str | None]
    ) -> list[str]:
        models: dict[str, SpeechSpec | ModelInfo] = dict(self.settings.speech)
        models |= {m.name: m.info for m in self.catalog if m.info and m.replicas}
        return [each for each, model in models.items() if default(model) == name]

    async def stored_keywords(self, name: str, param: str) -> Weights:
        """The current account is charged for the copy that it will make."""
        weights = await in_thread(lambda: self.keywords.get(name, param))
        current_account().memory.add(BYTES_PER_KEYWORD * len(weights))
        return weights

    async def prepare_lm(self, version: LmVersion, replica: Replica) -> LmInfo:
        """Have a worker fetch and compile an LM, which is also how it is checked."""
        with self.lms.holding(version):
            async with replica.call(PrepareLm(version.ref)) as events:
                (lm_info,) = [event async for event in events if isinstance(event, LmInfo)]
        self.lms.remember_info(version, lm_info)
        return lm_info


async def _gateway(connection: HTTPConnection) -> GatewayState:
    gateway: GatewayState = connection.app.state.gateway
    return gateway


CurrentGateway = Annotated[GatewayState, Depends(_gateway)]
