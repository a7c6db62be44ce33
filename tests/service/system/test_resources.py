import os

import pytest

from antiphon.system import resources

V1 = "3:cpuset:/other\n2:cpu,cpuacct:/pod\n0::/\n"


def v1(quota):
    files = {"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": "100000"}
    return {f"cpu,cpuacct/{name}": text for name, text in files.items()}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "250000 100000"}, 2),
        ("0::/\n", {"cpu.max": "50000 100000"}, 1),
        ("0::/\n", {"cpu.max": "max 100000"}, None),
        ("0::/a/b\n", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        (V1, v1("400000"), 4),
        (V1, v1("-1"), None),
        (None, {}, None),
    ],
)
def test_the_quota_is_the_least_on_the_way_to_the_root(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert resources.cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(
    ("quota", "added"), [(4, {"NUMBA_NUM_THREADS": "4"}), (64, {}), (None, {})]
)
def test_only_a_quota_sets_threads_and_the_users_own_count_stays(monkeypatch, quota, added):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32))
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": "3"})
    monkeypatch.setattr(resources, "cpu_quota", lambda: quota)
    resources.keep_to_quota()
    assert os.environ == {"OMP_NUM_THREADS": "3", **added}
