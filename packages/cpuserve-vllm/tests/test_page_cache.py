import pytest
from vllm.utils import cpu_resource_utils

from cpuserve_vllm.patches import page_cache


@pytest.mark.parametrize(
    ("file", "text", "charged", "used"),
    [
        ("memory.stat", "anon 300\nfile 650\nshmem 50\ninactive_file 400\nactive_file 200\n", 1000, 400),
        ("memory/memory.stat", "active_file 1\ntotal_inactive_file 400\ntotal_active_file 200\n", 1000, 400),
        # The two files are read one after the other.
        ("memory.stat", "inactive_file 1001\nactive_file 0\n", 1000, 0),
        ("memory.stat", "inactive_file 400\nactive_file 200\n", None, None),
        ("cpu.stat", "usage_usec 5\n", 1000, 1000),
    ],
    ids=["v2", "v1", "grown meanwhile", "no limit", "no statistics"],
)
def test_cached_files_do_not_count_against_a_containers_limit(monkeypatch, tmp_path, file, text, charged, used):
    (tmp_path / "memory").mkdir()
    (tmp_path / file).write_text(text)
    monkeypatch.setattr(page_cache, "CGROUP", tmp_path)
    monkeypatch.setattr(cpu_resource_utils, "get_cgroup_memory_usage", lambda: charged)
    page_cache.register()
    assert cpu_resource_utils.get_cgroup_memory_usage() == used
