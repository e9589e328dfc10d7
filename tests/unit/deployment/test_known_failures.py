"""Ways in which vLLM is known to fail on CPUs or as a service. Each is prevented, or named when it happens."""

import re

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base.diagnosis import diagnose, slow_signs
from ansible_collections.cpuserve.llm.plugins.module_utils._host.facts import read_host
from ansible_collections.cpuserve.llm.plugins.module_utils._install.requirements import Target, resolver_arguments
from ansible_collections.cpuserve.llm.plugins.module_utils._install.venv import preloads
from ansible_collections.cpuserve.llm.plugins.module_utils._system.platforms import DEFAULT_PYTHONS, describe_platform
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from ansible_collections.cpuserve.llm.plugins.plugin_utils._bundle.sources import wheel_origin
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.distribution import wheel
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.interface import ROUTES, interface_for
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.interface_logs import log_patterns
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.variables import Install
from lab import shapes
from support.deployment import deploy, disk, survey
from support.planning import GIB, SMALL, host, instance, model, plan, refusal, service

THIRTY_B = model(shapes.llama(5120, 64, 40, 8, 27648, 152064))


def files(**variables):
    return "\n".join(deploy(**variables)["stage"]["configuration"]["files"].values())


def cause(line):
    return diagnose([line], log_patterns())[0]


def write(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_a_worker_that_outgrows_its_node():
    refused = refusal(host(251, 64, nodes=4), THIRTY_B, tensor_parallel_size=1, replicas=1)
    assert "NUMA node 0 has" in refused.text
    assert (cause("Failed with result 'oom-kill'"), cause("died unexpectedly (exit code: -9)")) == (
        "out_of_memory",
        "killed",
    )


def test_a_cache_sized_from_the_host_and_not_from_its_limit(tmp_path):
    limited = {"proc/meminfo": "MemTotal: 268435456 kB", "proc/1/comm": "sh", "proc/self/cgroup": "0::/pod/app"}
    limited |= {"proc/self/mountinfo": "1 1 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw"}
    write(
        tmp_path,
        limited | {"sys/fs/cgroup/cgroup.controllers": "memory", "sys/fs/cgroup/pod/memory.max": str(16 * GIB)},
    )
    write(tmp_path, {"sys/fs/cgroup/pod/app/memory.max": "max"})
    memory = read_host(str(tmp_path))["memory_bytes"]
    assert instance(host() | {"memory_bytes": memory}, SMALL).env["VLLM_CPU_KVCACHE_SPACE"] == "4"


def test_a_default_context_that_the_cache_cannot_hold():
    assert "--max-model-len=2048" in instance().args
    assert refusal(max_model_len=131072, kv_cache_space=4).code == "kv_cache_too_small"


def test_too_little_shared_memory():
    with pytest.raises(Refusal, match="/dev/shm has 64 MiB free"):
        deploy(survey(disks=survey()["disks"] | {"shm": disk("/dev/shm", 64 << 20)}))


def test_an_illegal_instruction():
    assert cause("Main process exited, code=dumped, status=4/ILL") == "illegal_instruction"
    with pytest.raises(Refusal, match="need asimddp"):
        deploy(facts=host(isa="neon", cpu_flags=["asimd", "asimdhp"]))


def test_a_large_server_without_avx2():
    assert "no AVX2. On a virtual machine" in refusal(host(251, 40, "none")).text


def test_bfloat16_without_hardware_support():
    slow, native = (instance(host(isa=isa), SMALL) for isa in ("avx2", "amx"))
    assert (slow.env["CPUSERVE_WEIGHT_FORMAT"], slow.kv_blocks) == ("float16,native", native.kv_blocks)


def test_the_cuda_build(tmp_path):
    install = Install(release_url=tmp_path.as_uri(), extra_packages=["zentorch==2.13.0.1"])
    (tmp_path / "v0.32.0").mkdir()
    (tmp_path / "v0.32.0/vllm-0.32.0+cpu-cp38-abi3-manylinux_2_39_x86_64.whl").touch()
    requirements, _options, env = resolver_arguments(
        wheel("0.32.0"), wheel_origin(install, "release"), Target("x86_64", "2.41"), {}, tmp_path
    )
    assert ("0.32.0+cpu" in requirements.read_text(), env["UV_TORCH_BACKEND"]) == (True, "cpu")
    assert requirements.read_text().endswith("\nzentorch==2.13.0.1\n")
    assert cause("RuntimeError: Failed to infer device type") == "cuda_build"


@pytest.mark.parametrize("platform", DEFAULT_PYTHONS)
def test_missing_kernels(platform):
    assert {"libnuma1", "numactl-libs"} & set(describe_platform(platform)["packages"])
    assert cause("AttributeError: '_OpNamespace' '_C' object has no attribute 'silu_and_mul'") == "kernels_missing"


@pytest.mark.parametrize("platform", DEFAULT_PYTHONS)
def test_no_compiler_at_run_time(platform):
    packages = " ".join(describe_platform(platform)["packages"])
    assert re.search(r"(g\+\+|gcc-c\+\+) .*python[\d.]+-dev", packages)
    assert (
        cause("InvalidCxxCompiler: No working C++ compiler"),
        interface_for("chat")["proof"]["body"]["temperature"] > 0,
    ) == (
        "compiler",
        True,
    )


def test_libraries_that_are_not_preloaded(tmp_path):
    assert preloads(tmp_path / "venv", tmp_path, wheel("0.32.0")) == []
    write(tmp_path, {"usr/lib64/libtcmalloc_minimal.so.4": "", "venv/lib/libiomp5.so": ""})
    assert [path.name for path in preloads(tmp_path / "venv", tmp_path, wheel("0.32.0"))] == [
        "libtcmalloc_minimal.so.4",
        "libiomp5.so",
    ]


def test_two_openmp_runtimes_on_arm(tmp_path):
    write(
        tmp_path,
        {"usr/lib/aarch64-linux-gnu/libgomp.so.1": "", "usr/lib/aarch64-linux-gnu/libtcmalloc_minimal.so.4": ""},
    )
    assert [path.name for path in preloads(tmp_path / "venv", tmp_path, wheel("0.32.0"))] == [
        "libtcmalloc_minimal.so.4"
    ]
    assert not any(name.startswith(("KMP_", "OMP_")) for name in instance(host(cores=4, isa="neon"), SMALL).env)


def test_numa_calls_that_the_sandbox_blocks():
    assert re.findall(r"^SystemCallFilter=(.*)", files(), re.M) == ["@system-service"]
    for line in ("get_mempolicy: Operation not permitted", "Warning: numa_set_membind failed. errno: 1 (function x)"):
        assert "CAP_SYS_NICE" in slow_signs([line], log_patterns())[0]
    assert (
        slow_signs(["numa_migrate_pages failed. errno: 1", "NUMA binding: Using MEMBIND policy"], log_patterns()) == []
    )


def test_a_scheduler_that_competes_with_compute_threads():
    large, small = instance(), instance(host(cores=4), SMALL)
    assert (len(large.cpus), large.front_end_cores, "VLLM_ENABLE_V1_MULTIPROCESSING" in large.env) == (31, 1, False)
    assert (len(small.cpus), small.env["VLLM_ENABLE_V1_MULTIPROCESSING"]) == (4, "0")


def test_replicas_on_the_same_cores():
    one, other = service(host(251, 64, nodes=2)).instances
    assert set(one.allowed_cpus).isdisjoint(other.allowed_cpus)
    assert [item.env["CPU_VISIBLE_MEMORY_NODES"] for item in (one, other)] == ["0", "1"]
    assert refusal(extra_env={"VLLM_CPU_OMP_THREADS_BIND": "0-7|7-15"}).code == "cores"


def test_cpu_ids_that_are_dealt_out_across_nodes():
    assert service(host(251, 16, nodes=4), SMALL).instances[0].env["VLLM_CPU_OMP_THREADS_BIND"] == "0,4,8,12"


def test_threads_counted_from_the_host_and_not_from_its_quota():
    assert len(instance(host(cpu_quota=2.5), SMALL).cpus) == 2


def test_heads_that_the_parallel_size_does_not_divide():
    assert "its 40 heads" in refusal(host(750, 96, nodes=6), THIRTY_B, tensor_parallel_size=6).text
    assert len(plan(host(750, 96, nodes=6), THIRTY_B).services["default"].instances) == 6


def test_an_engine_that_dies_with_status_zero():
    assert {"Restart=always", "StartLimitIntervalSec=0"} <= set(files().splitlines())


def test_orphans_that_hold_the_memory():
    assert re.findall(r"^KillMode=(.*)", files(), re.M) == ["mixed"]


def test_a_restart_that_aborts_requests():
    text = files(drain_timeout=100)
    assert ("--shutdown-timeout=100" in text, "TimeoutStopSec=130" in text) == (True, True)


def test_a_supervisor_that_kills_a_slow_start():
    slow = instance(host(cores=2, isa="avx2")).env
    assert int(slow["VLLM_ENGINE_READY_TIMEOUT_S"]) > 1800
    assert int(slow["VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"]) > 300
    # With this type a unit counts as started at once, so systemd has no start to time out.
    assert "Type=exec" in files().splitlines()


def test_caches_under_a_home_that_cannot_be_written():
    text = files()
    writable = "/var/cache/" + re.search(r"^CacheDirectory=(.*)", text, re.M)[1]
    inside = re.findall(rf"^Environment=(\w+)={writable}", text, re.M)
    assert inside == ["HOME", "TMPDIR", "HF_HOME", "TORCHINDUCTOR_CACHE_DIR"]


def test_a_gated_model_that_will_not_start_offline():
    text = files(hf_token="hf_hush")
    assert ("HF_HUB_OFFLINE=1" in text, 'serve "/srv/small"' in text, "hf_hush" in text) == (True, True, False)
    assert cause("huggingface_hub.errors.GatedRepoError: 401") == "gated_model"


def test_a_key_that_leaves_routes_open():
    assert ("/invocations" in ROUTES, "--host=127.0.0.1" in instance().args) == (False, True)
    assert "vllm_api_keys" in refusal(extra_args=["--api-key=x"]).text
    with pytest.raises(Refusal, match="with no key"):
        deploy(bind_address="0.0.0.0")
