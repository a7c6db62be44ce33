import os

from antiphon_kernels import disk_cache


def test_the_least_recently_used_entries_go_whole_until_the_folder_fits(tmp_path, monkeypatch):
    monkeypatch.setitem(disk_cache.FOLDER_BYTES, "onnx", 350_000)
    folder = tmp_path / "onnx"
    for age, name in enumerate(["new", "middle", "old/model.onnx", ".killed.1.partial", "used"]):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(100_000))
        for each in (path, path.parent):
            os.utime(each, (100 - age, 100 - age))
    (folder / "used.lock").touch()
    disk_cache.trim(folder / "new")
    assert sorted(path.name for path in folder.iterdir()) == ["middle", "new", "used", "used.lock"]
    disk_cache.trim(folder / "middle", room=10**6)
    assert [path.name for path in folder.iterdir()] == ["middle"]
