"""The store of uploaded LMs, and the workers' way to their files."""

import asyncio
import gzip
import hashlib
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import pytest
import zmq
from starlette.requests import Request

from antiphon.config import Settings
from antiphon.errors import InvalidRequest, NotFound
from antiphon.gateway.lms.routes import set_lm_defaults
from antiphon.gateway.state import GatewayState
from antiphon.gateway.workers.catalog import ModelCatalog
from antiphon.gateway.workers.listener import WorkerListener
from antiphon.link.messages import PROTOCOL_VERSION, FetchLm, Goodbye, Hello, ModelInfo
from antiphon.speech import messages as m
from antiphon.stored_lms.registry import LmRegistry
from antiphon.stored_lms.store import LmRecord, LmStore
from antiphon_client import ApiError, Client
from tests.service.gateway.media import sndfile, tone
from tests.service.running import wait_for
from tests.service.scripted import SECRET, ScriptedWorker, start_gateway

CLIP = sndfile(tone(0.1))


def arpa(remark):
    return f"{remark}\n\\data\\\nngram 1=1\n\n\\1-grams:\n-1 a\n\n\\end\\\n".encode()


class FetchingWorker(ScriptedWorker):
    """Transcribes anything as a warning that holds the first line of the LM that it fetched."""

    def __init__(self, gateway, **info):
        super().__init__(gateway, "fetcher", "speech", self._script, tokens=("_", "a"), **info)
        self.may_fetch = threading.Event()
        self.may_fetch.set()

    async def _script(self, job, inputs):
        if isinstance(job, m.PrepareLm):
            if (await self.fetch_lm(job.lm.digest)).read_text().startswith("refused"):
                raise InvalidRequest("it is not for this model")
            yield m.LmInfo("word", 1, 1)
            return
        await asyncio.to_thread(self.may_fetch.wait)
        path = await self.fetch_lm(job.options.lm.digest)
        yield m.FileSummary(warnings=(path.read_text().partition("\n")[0],))


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("antiphon.worker.lm_copies.cache_dir", lambda: tmp_path / "cache")
    return tmp_path / "cache" / "fetched"


def test_a_damaged_copy_is_fetched_again(gateway, private_cache):
    with FetchingWorker(gateway), Client(gateway.url) as client:
        copy = private_cache / client.put_lm("healing", arpa("whole"), model="fetcher").sha256
        copy.write_bytes(b"who")
        assert client.transcribe(CLIP, model="fetcher", lm="healing").warnings == ["whole"]


def test_a_damaged_stored_file_is_noticed_and_mended_by_the_same_upload(gateway, private_cache):
    with FetchingWorker(gateway), Client(gateway.url, retries=0) as client:
        digest = client.put_lm("torn", arpa("mended"), model="fetcher").sha256
        (gateway.folder / f"data/lms/files/torn.{digest}").write_bytes(b"men")
        (private_cache / digest).unlink()
        with pytest.raises(ApiError, match="damaged"):
            client.transcribe(CLIP, model="fetcher", lm="torn")
        with pytest.raises(ApiError, match=r"'torn' cannot be used: .*upload it again"):
            client.put_lm("on-torn", b"Some text.", base="torn", model="fetcher")
        client.put_lm("torn", arpa("mended"), model="fetcher")
        assert client.transcribe(CLIP, model="fetcher", lm="torn").warnings == ["mended"]


def test_a_cache_that_cannot_be_written_is_named_and_done_without(gateway, private_cache, caplog):
    private_cache.parent.write_text("a file, which even root cannot make a folder in")
    with FetchingWorker(gateway), Client(gateway.url) as client:
        client.put_lm("uncached", arpa("served"), model="fetcher")
        assert client.transcribe(CLIP, model="fetcher", lm="uncached").warnings == ["served"]
    assert f"LMs cannot be kept in {private_cache}" in caplog.text


def test_a_worker_drops_what_is_refused_or_replaced_or_went_while_it_was_away(
    gateway, private_cache
):
    def copies():
        return {path.name.partition(".")[0] for path in private_cache.iterdir()} - {"another"}

    client = Client(gateway.url)
    private_cache.mkdir(parents=True)
    (private_cache / "left-by-an-old-release").write_text("private words")
    (private_cache / "another").write_text("the LM of another gateway")
    (private_cache / "another.owner").write_text("0" * 16)
    with FetchingWorker(gateway):
        client.put_lm("going", arpa("first secret"), model="fetcher")
        second = client.put_lm("going", arpa("second secret"), model="fetcher")
        with pytest.raises(ApiError, match="not for this model"):
            client.put_lm("going", arpa("refused"), model="fetcher")
        wait_for(lambda: copies() == {second.sha256})
    client.delete_lm("going")
    assert copies() == {second.sha256}
    with FetchingWorker(gateway):
        wait_for(lambda: not copies())
    assert (private_cache / "another").exists()


def test_a_deletion_clears_the_cache_of_workers_that_are_not_loaded(tmp_path, private_cache):
    (tmp_path / "lm").write_bytes(arpa("secret"))
    digest = hashlib.sha256(arpa("secret")).hexdigest()
    record = LmRecord(sha256=digest, unit="word", order=1, ngrams=1)
    LmStore(tmp_path).put("going", record, tmp_path / "lm")
    lms = LmRegistry(Settings(data_dir=tmp_path))
    private_cache.mkdir(parents=True)
    (private_cache / digest).write_bytes(arpa("secret"))

    async def main():
        await lms.remove_copies()
        assert (private_cache / digest).exists()
        await lms.delete("going")
        assert not [*private_cache.iterdir(), *tmp_path.glob("lms/files/*")]

    asyncio.run(main())


def test_weights_for_a_version_that_has_been_replaced_are_refused(gateway):
    with FetchingWorker(gateway), Client(gateway.url) as client:
        new = client.put_lm("tuned", arpa("new"), model="fetcher")
        with pytest.raises(ApiError, match="has been replaced meanwhile"):
            client.set_lm_defaults("tuned", weight=0.1, model="fetcher", sha256="0" * 64)
        assert new in client.lms()
        assert (
            client.set_lm_defaults("tuned", weight=0.1, model="fetcher", sha256=new.sha256).weight
            == 0.1
        )


def test_a_damaged_record_says_to_upload_the_lm_again(tmp_path):
    (tmp_path / "lms").mkdir()
    (tmp_path / "lms/torn.json").write_text('{"version": 1, "sha')
    with pytest.raises(NotFound, match=r"record cannot be read .*; upload it again"):
        LmRegistry(Settings(data_dir=tmp_path)).get("torn")


def test_a_request_in_flight_finishes_on_the_version_that_it_began_with(gateway):
    client, files = Client(gateway.url), gateway.folder / "data/lms/files"
    with FetchingWorker(gateway) as worker, ThreadPoolExecutor() as pool:
        client.put_lm("moving", arpa("old"), model="fetcher")
        worker.may_fetch.clear()
        in_flight = pool.submit(client.transcribe, CLIP, model="fetcher", lm="moving")
        wait_for(lambda: worker.running)
        new = client.put_lm("moving", arpa("new"), model="fetcher")
        worker.may_fetch.set()
        assert in_flight.result().warnings == ["old"]
        assert client.transcribe(CLIP, model="fetcher", lm="moving").warnings == ["new"]
    assert [path.name for path in files.glob("moving.*")] == [f"moving.{new.sha256}"]
    client.delete_lm("moving")
    assert not list(files.glob("moving.*"))
    assert gateway.http.get("/v1/lms/moving").status_code == 404


def test_a_models_default_lm_can_be_replaced_but_not_deleted(gateway):
    client = Client(gateway.url)
    with FetchingWorker(gateway, default_lm="needed"):
        client.put_lm("needed", arpa("first"), model="fetcher")
        with pytest.raises(ApiError, match="default LM of the model 'fetcher'"):
            client.delete_lm("needed")
        assert client.transcribe(CLIP, model="fetcher").warnings == ["first"]
    client.delete_lm("needed")


def test_a_slow_read_of_an_lm_holds_up_no_other_message(tmp_path):
    may_read = threading.Event()

    async def main():
        catalog, lms = ModelCatalog(Settings()), LmRegistry(Settings(data_dir=tmp_path))
        lms.read = lambda *_: may_read.wait(60) and None
        with closing(WorkerListener(catalog, SECRET, 60, lms)) as hub:
            address, running = hub.listen("tcp://127.0.0.1:*"), asyncio.create_task(hub.run())
            hello = Hello(PROTOCOL_VERSION, SECRET, "w", ModelInfo("ear", "speech", ""), [])
            with zmq.Context() as context, context.socket(zmq.DEALER) as worker:
                worker.connect(address)
                worker.send(msgspec.msgpack.encode(hello))
                replica = await hub.joined("w")
                for message in (FetchLm("0" * 64, 0), Goodbye("read at once")):
                    worker.send(msgspec.msgpack.encode(message))
                try:
                    assert await asyncio.wait_for(hub.left(replica), 10) == "read at once"
                finally:
                    may_read.set()
                    running.cancel()

    asyncio.run(main())


def test_a_change_whose_caller_leaves_is_made_both_on_disk_and_in_memory(tmp_path, monkeypatch):
    (tmp_path / "lm").write_bytes(arpa(""))
    record = LmRecord(sha256="0" * 64, unit="word", order=1, ngrams=1)
    LmStore(tmp_path).put("kept", record, tmp_path / "lm")
    gateway, writing, left = (
        GatewayState(Settings(data_dir=tmp_path)),
        threading.Event(),
        threading.Event(),
    )
    update = gateway.lms.store.update
    monkeypatch.setattr(
        gateway.lms.store, "update", lambda *a: (writing.set(), left.wait(), update(*a))[-1]
    )

    async def body():
        return {"type": "http.request", "body": b'{"weight": 0.25}'}

    async def main():
        request = Request({"type": "http", "headers": []}, body)
        change = asyncio.create_task(set_lm_defaults("kept", request, gateway))
        await asyncio.to_thread(writing.wait)
        change.cancel()
        left.set()
        await asyncio.wait([change])

    asyncio.run(main())
    assert gateway.lms.get("kept").weight == LmStore(tmp_path).records()["kept"].weight == 0.25


def test_stored_and_configured_lms_and_their_weights_survive_a_restart(tmp_path):
    (tmp_path / "fixed.arpa").write_bytes(arpa("configured") + bytes(3 << 20))
    config = '[lms.fixed]\npath = "fixed.arpa"\nweight = 0.9'
    with start_gateway(config, folder=tmp_path) as first, FetchingWorker(first):
        client = Client(first.url)
        client.put_lm("Clinic", arpa("stored"), weight=0.3)
        client.set_lm_defaults("Clinic", word_bonus=2)
        for name, cause in (("fixed", "the configuration"), ("clinic", "only in case")):
            with pytest.raises(ApiError, match=cause):
                client.put_lm(name, arpa("intruder"))
    with start_gateway(config, folder=tmp_path) as second, FetchingWorker(second) as worker:
        client = Client(second.url)
        assert client.transcribe(CLIP, lm="Clinic", lm_weight=0).warnings == ["stored"]
        assert client.transcribe(CLIP, lm="fixed").warnings == ["configured"]
        weights = [(job.options.lm_weight, job.options.word_bonus) for job in worker.jobs]
        assert weights == [(0, 2), (0.9, None)]


@pytest.mark.parametrize(
    "name", ["..%2F..%2Fescape", "%2E%2E", ".hidden", "a%00b", "a%5Cb", "x" * 65, "en-us", "none"]
)
def test_a_name_cannot_escape_the_folder_or_replace_a_built_in(gateway, name):
    before = set(gateway.folder.rglob("*"))
    response = gateway.http.put(f"/v1/lms/{name}", content=arpa("intruder"))
    assert response.status_code in (400, 404)
    assert set(gateway.folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("content", "query", "status", "cause"),
    [
        (bytes(2 << 20), "", 413, "limits.lm_bytes"),
        (gzip.compress(b"word " * (1 << 20)), "", 413, "limits.lm_bytes"),
        (b"mmap lm http://kheafield.com/code format version 5\n", "", 400, "KenLM binary"),
        (b"text", "&order=17", 400, "limits.lm_order"),
        (b"text", "&wieght=1", 400, "wieght"),
        (b"text", "&base=absent", 404, "no LM named"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_upload_is_refused_and_leaves_nothing_behind(gateway, content, query, status, cause):
    with FetchingWorker(gateway):
        response = gateway.http.put(f"/v1/lms/refused?model=fetcher{query}", content=content)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]
    assert not list(gateway.folder.glob("data/lms/incoming/*"))
    assert gateway.http.get("/v1/lms/refused").status_code == 404


def test_a_form_is_refused_however_its_type_is_spelled(gateway):
    headers = {"Content-Type": "Multipart/Form-Data; boundary=b"}
    response = gateway.http.put("/v1/lms/refused", content=b"--b", headers=headers)
    assert "curl -T" in response.json()["error"]["message"]


def test_a_version_1_record_opens_and_others_are_left_untouched(tmp_path, monkeypatch):
    digest = hashlib.sha256(b"lm").hexdigest()
    record = {
        "version": 1,
        "sha256": digest,
        "unit": "word",
        "order": 3,
        "ngrams": 9,
        "weight": 0.5,
    }
    files = tmp_path / "lms/files"
    files.mkdir(parents=True)
    (tmp_path / "lms/current.json").write_text(json.dumps(record))
    (tmp_path / "lms/future.json").write_text(json.dumps(record | {"version": 3}))
    for name in ("current", "future", "orphan"):
        (files / f"{name}.{digest}").write_bytes(b"lm")
        os.utime(files / f"{name}.{digest}", (0, 0))  # as a backup brings it back
    (tmp_path / "lms/incoming/tmp_of_0.1.0").mkdir(parents=True)
    store = LmRegistry(Settings(data_dir=tmp_path)).store
    assert len([*files.iterdir(), *tmp_path.glob("lms/incoming/*")]) == 4
    monkeypatch.setattr("antiphon.stored_lms.sweeper._UNCLAIMED_SECONDS", -1)
    LmRegistry(Settings(data_dir=tmp_path))
    assert not list(tmp_path.glob("lms/incoming/*"))
    assert store.records() == {
        "current": LmRecord(sha256=digest, unit="word", order=3, ngrams=9, weight=0.5)
    }
    assert sorted(path.stem for path in files.iterdir()) == ["current", "future"]
