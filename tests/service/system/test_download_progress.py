import logging

from antiphon.system import download_progress
from tests.service.running import wait_for
from tests.service.system.test_checkpoints import sized


def test_a_download_is_logged_as_it_grows_and_an_abandoned_one_is_not(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(download_progress, "_PROGRESS_SECONDS", 0.01)
    monkeypatch.setattr(download_progress, "checkpoint_bytes", lambda model: 2 * 10**9)
    caplog.set_level(logging.INFO, download_progress.__name__)
    blobs = tmp_path / "models--org--name/blobs"
    sized(blobs / "weights.killed.incomplete", 10**8)
    with download_progress.download_progress("org/name"):
        for count, size in enumerate((5 * 10**8, 15 * 10**8), 1):
            sized(blobs / "weights.running.incomplete", size)
            wait_for(lambda count=count: len(caplog.messages) == count)
    assert caplog.messages == [
        f"downloading org/name: {done} GB of 2.00 GB" for done in ("0.50", "1.50")
    ]
