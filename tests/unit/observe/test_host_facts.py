import tarfile

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base.cpulist import format_list, parse_list
from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._host.facts import read_host
from support.data import cases
from support.planning import GIB, SMALL, Refusal, plan

CPU, NODE, CGROUP = "sys/devices/system/cpu", "sys/devices/system/node", "sys/fs/cgroup"
AVX512 = "lm avx2 avx512f avx512vl avx512bw avx512dq"
TWO_NODES = {
    "proc/cpuinfo": "processor : 0\nflags : lm avx2\n",
    "proc/meminfo": f"MemTotal: {32 << 20} kB\nHugepagesize: 2048 kB\n",
    f"{CPU}/online": "0-7\n\0",
    **{f"{CPU}/cpu{cpu}/topology/thread_siblings_list": f"{cpu % 4},{cpu % 4 + 4}" for cpu in range(8)},
    f"{NODE}/node0/cpulist": "0,2,4,6",
    f"{NODE}/node8/cpumap": "00000000,000000aa",
    **{f"{NODE}/node{node}/meminfo": f"Node {node} MemTotal: {16 << 20} kB" for node in (0, 8)},
}
LOGIN = {"proc/self/cgroup": "0::/user.slice/login.scope", "proc/mounts": "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0"}


@pytest.fixture
def read(tmp_path):
    def write_and_read(files, base=TWO_NODES):
        for name, text in (base | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return read_host(str(tmp_path))

    return write_and_read


def test_cores_are_sibling_sets_on_their_own_nodes(read):
    facts = read({})
    assert (facts["logical_cpus"], facts["physical_cores"], facts["memory_bytes"]) == (8, 4, 32 * GIB)
    assert [(node["id"], node["cores"]) for node in facts["numa_nodes"]] == [
        (0, [[0, 4], [2, 6]]),
        (8, [[1, 5], [3, 7]]),
    ]


def test_offline_cpus_leave_their_cores_and_nodes(read):
    assert [node["cores"] for node in read({f"{CPU}/online": "1-4"})["numa_nodes"]] == [[[2], [4]], [[1], [3]]]


@pytest.mark.parametrize(
    ("cpuinfo", "expected"),
    [
        ("flags : lm sse2 avx", ("x86_64", "none", False)),
        ("flags : lm avx2 avx_vnni avx512f", ("x86_64", "avx2", False)),
        (f"flags : {AVX512} avx512_bf16", ("x86_64", "avx512", True)),
        (f"flags : {AVX512} amx_tile amx_bf16", ("x86_64", "amx", True)),
        (f"flags : {AVX512}\n\nflags : lm avx2", ("x86_64", "avx2", False)),
        ("Features : fp asimd bf16", ("aarch64", "neon", True)),
        ("Features : fp asimd sve", ("aarch64", "sve", False)),
        ("Features : half neon", ("arm", "neon", False)),
        ("isa : rv64imafdcv_zve64d", ("riscv64", "rvv", False)),
        ("isa : rv64imafdc_svinval", ("riscv64", "none", False)),
        ("isa : rv64imafdcv\nmvendorid : 0x5b7\nmarchid : 0x0", ("riscv64", "none", False)),
        ("cpu : POWER9, altivec supported", ("ppc64le", "vsx", False)),
        ("cpu : POWER10, altivec supported", ("ppc64le", "vsx", True)),
        ("vendor_id : IBM/S390\nfeatures : vx vxe", ("s390x", "vxe", False)),
        ("gibberish", (None, None, None)),
    ],
)
def test_instruction_sets(read, cpuinfo, expected):
    facts = read({"proc/cpuinfo": cpuinfo})
    assert (facts["arch"], facts["isa"], facts["native_bf16"]) == expected


def test_the_tightest_ancestor_sets_each_v2_limit(read):
    limits = {
        f"{CGROUP}/user.slice/memory.max": str(6 * GIB),
        f"{CGROUP}/user.slice/cpu.max": "250000 100000",
        f"{CGROUP}/user.slice/cpuset.cpus.effective": "0,2,4",
        f"{CGROUP}/user.slice/login.scope/memory.max": "max",
        f"{CGROUP}/user.slice/login.scope/cpu.max": "800000 100000",
    }
    facts = read(LOGIN | limits)
    assert (facts["memory_bytes"], facts["cpu_quota"], facts["physical_cores"]) == (6 * GIB, 2.5, 2)


def test_under_systemd_the_system_slice_counts_and_the_login_does_not(read):
    systemd = {"proc/1/comm": "systemd", "proc/1/cgroup": "0::/init.scope"}
    limits = {f"{CGROUP}/user.slice/memory.max": str(GIB), f"{CGROUP}/system.slice/memory.max": str(20 * GIB)}
    assert read(LOGIN | systemd | limits)["memory_bytes"] == 20 * GIB


def test_a_v1_container_sees_its_own_group_at_the_mount_point(read):
    mounts = (f"1 1 0:1 /box /{CGROUP}/{name} ro - cgroup cgroup rw,{name}" for name in ("memory", "cpu,cpuacct"))
    facts = read(
        {
            "proc/self/cgroup": "4:memory:/box\n2:cpu,cpuacct:/box\n0::/box",
            "proc/self/mountinfo": "\n".join(mounts),
            f"{CGROUP}/memory/memory.limit_in_bytes": str(3 * GIB),
            f"{CGROUP}/cpu,cpuacct/cpu.cfs_quota_us": "150000",
            f"{CGROUP}/cpu,cpuacct/cpu.cfs_period_us": "100000",
        }
    )
    assert (facts["memory_bytes"], facts["cpu_quota"]) == (3 * GIB, 1.5)


def test_a_cpuset_that_excludes_a_node_takes_its_memory_away(read):
    facts = read(LOGIN | {f"{CGROUP}/cpuset.mems.effective": "8"})
    assert [facts["memory_bytes"], *(node["memory_bytes"] for node in facts["numa_nodes"])] == [16 * GIB, 0, 16 * GIB]


def test_huge_pages_of_every_size_are_lost(read):
    pools = {"hugepages-1048576kB/nr_hugepages": "3", "hugepages-2048kB/nr_hugepages": "512"}
    folders = ("sys/kernel/mm/hugepages", f"{NODE}/node0/hugepages")
    facts = read({f"{folder}/{name}": count for folder in folders for name, count in pools.items()})
    assert (facts["memory_bytes"], facts["numa_nodes"][0]["memory_bytes"]) == (28 * GIB, 12 * GIB)


def test_isolated_and_slow_cpus_and_the_governor(read):
    governors = {
        f"{CPU}/cpu{cpu}/cpufreq/scaling_governor": name for cpu, name in enumerate(["performance", "powersave"])
    }
    facts = read({f"{CPU}/isolated": "3,7", "sys/devices/cpu_atom/cpus": "2,6"} | governors)
    assert (facts["physical_cores"], facts["efficiency_cpus"], facts["governor"]) == (3, [2, 6], "powersave")


@pytest.mark.parametrize("garbage", ["", "\0", "-1", "9-1", "0-99999999999", "a b: c", "²"])
def test_garbled_files_read_as_unknown(read, garbage):
    names = [*TWO_NODES, *LOGIN, f"{CGROUP}/cpu.max", f"{CGROUP}/memory.max", "proc/self/mountinfo"]
    facts = read(dict.fromkeys(names, garbage))
    assert (facts["isa"], facts["memory_bytes"], facts["cpu_quota"]) == (None, None, None)


def test_a_wrong_root_is_named(tmp_path):
    with pytest.raises(OperatorError, match="neither proc/ nor sys/"):
        read_host(str(tmp_path))


@pytest.fixture
def snapshot(data, name, tmp_path):
    with tarfile.open(data / "hosts" / f"{name}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return read_host(str(tmp_path))


@cases("hosts")
def test_real_snapshots(snapshot, expected):
    assert snapshot["arch"] == expected["arch"]
    assert snapshot["online_cpus"] == (expected["online_cpus"] and sorted(parse_list(expected["online_cpus"])))
    assert snapshot["online_cores"] == expected["physical_cores"]
    assert snapshot["total_memory_bytes"] == expected["total_memory_bytes"]
    for flag in {"avx2", "avx512f", "avx512_bf16", "avx512_vnni", "amx_bf16", "asimd", "sve", "bf16", "vx", "vxe"}:
        assert (flag in (snapshot["cpu_flags"] or [])) == (expected["isa"] or {}).get(flag, False)
    limits = expected["cgroup"]
    if limits:
        assert format_list(snapshot["cgroup"]["cpus"]) == limits["allowed_cpus"]
        assert format_list(snapshot["cgroup"]["memory_nodes"]) == limits["allowed_mems"]
        assert snapshot["cgroup"]["memory_bytes"] == limits["memory_limit_bytes"]
    else:
        assert snapshot["logical_cpus"] == expected["logical_cpus"]
        assert snapshot["memory_bytes"] == expected["total_memory_bytes"]
    if expected["numa_nodes"] and not limits:
        assert expected["numa_nodes"] == {
            str(node["id"]): {
                "cpus": format_list(cpu for core in node["cores"] for cpu in core),
                "memory_bytes": node["memory_bytes"],
            }
            for node in snapshot["numa_nodes"]
        }


@cases("hosts")
def test_real_snapshots_plan_or_refuse(snapshot, expected):
    flags = expected["isa"] or {}
    capable = flags.get("avx2") or flags.get("asimd") or expected["arch"] in ("ppc64le", "riscv64")
    if capable and (expected["total_memory_bytes"] or 0) > 8 * GIB:
        allowed = parse_list(expected["cgroup"]["allowed_cpus"] if expected["cgroup"] else expected["online_cpus"])
        assert all(set(item.cpus) <= allowed for item in plan(snapshot, SMALL).services["default"].instances)
    else:
        with pytest.raises(Refusal):
            plan(snapshot, SMALL)
