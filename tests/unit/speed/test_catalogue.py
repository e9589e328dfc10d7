"""The catalogue of CPUs and instance types, and the hosts that are written from it."""

import pytest

from ansible_collections.cpuserve.llm.plugins.plugin_utils._hardware.clouds import (
    AWS,
    AZURE,
    GOOGLE,
    find_instance_type,
)
from ansible_collections.cpuserve.llm.plugins.plugin_utils._hardware.cpus import STAND_INS, catalogue, find_cpu
from lab import ROOT
from support.planning import GIB, host, plan, refusal, service
from support.speed import EPYC, predictor


def test_every_cpu_has_a_source_that_the_manual_explains():
    manual = (ROOT / "docs/buying.md").read_text()
    assert all(cpu.sources for cpu in catalogue().values())
    assert {source for cpu in catalogue().values() for source in cpu.sources if f"`{source}`" not in manual} == set()


def test_every_cpu_is_found_by_its_own_name_and_every_name_in_the_code_exists():
    assert [name for name, cpu in catalogue().items() if find_cpu(name) != cpu] == []
    assert {*STAND_INS.values(), *GOOGLE.values(), *AZURE.values(), *(cpu for cpu, _ in AWS.values())} <= {*catalogue()}


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("Intel(R) Xeon(R) Platinum 8480+", "Xeon 8480+"),
        ("INTEL(R) XEON(R) 6972P", "Xeon 6972P"),
        ("Intel(R) Xeon(R) Platinum 8375C CPU @ 2.90GHz", "Xeon 8375C"),
        ("AMD EPYC 9554 64-Core Processor", "EPYC 9554"),
        (" epyc  9554 ", "EPYC 9554"),
        ("AWS Graviton 4", "Graviton4"),
        ("AMD EPYC", None),
        ("Intel(R) Xeon(R) Processor @ 2.60GHz", None),
        ("Intel Xeon 9554", None),
    ],
)
def test_a_cpu_is_found_as_people_and_kernels_write_it(written, name):
    assert getattr(find_cpu(written), "name", None) == name


@pytest.mark.parametrize(
    ("name", "cpu", "cores"),
    [
        ("m7i.8xlarge", "Xeon 8488C", 16),
        ("C7A.4XLARGE", "EPYC 9R14", 16),
        ("r8g.xlarge", "Graviton4", 4),
        ("c3-standard-22", "Xeon 8481C", 11),
        ("Standard_D32as_v5", "EPYC 7763", 16),
    ],
)
def test_an_instance_type_owns_physical_cores_and_not_threads(name, cpu, cores):
    assert (
        find_instance_type(name).cpu.name,
        plan({"cpu_model": name, "memory_bytes": "64GiB"}).host.physical_cores,
    ) == (
        cpu,
        cores,
    )


def test_a_model_name_sockets_and_memory_make_a_host():
    planned = plan({"cpu_model": "Xeon 6972P", "sockets": 2, "memory_bytes": "1TiB"})
    assert (planned.host.isa, planned.host.physical_cores, planned.host.memory_bytes) == ("amx", 192, 1024 * GIB)
    assert (len(planned.services.default.instances), planned.services.default.speed.basis) == (2, "catalogue")


def test_a_misspelt_cpu_is_refused_with_the_nearest_name():
    assert "Did you mean EPYC 9554?" in str(refusal({"cpu_model": "EPIC 9554x", "memory_bytes": "64GiB"}))


def test_an_unknown_cpu_gets_a_wide_range_and_says_so():
    guess, known = service(host(cpu_model="Acme 1")).speed, service(EPYC).speed
    assert (guess.basis, "is not in the catalogue" in guess.origin) == ("guess", True)
    assert guess.uncertainty > 1.5 * known.uncertainty


def test_a_cpu_whose_instructions_are_hidden_is_not_taken_for_the_catalogues():
    assert service(host(isa="avx2", cpu_model="Xeon 6972P")).speed.basis == "guess"


def test_a_small_slice_of_a_socket_gets_only_what_its_cores_can_read():
    part, whole = (predictor({"cpu_model": name}).level(1) for name in ("m7i.4xlarge", "m7i.24xlarge"))
    assert part["per_token_ms"] > 2.5 * whole["per_token_ms"]


def test_empty_memory_channels_can_be_stated():
    full, half = (predictor(EPYC | more).level(1) for more in ({}, {"memory_bandwidth": "150GB/s"}))
    assert half["per_token_ms"] > 1.5 * full["per_token_ms"]
