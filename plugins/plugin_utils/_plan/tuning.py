"""Plans with those results of tune that were measured under the same conditions."""

from __future__ import annotations

from ...module_utils._contracts.plan import Plan, Warning
from ...module_utils._contracts.raw import RawJson
from .._base.refusal import Refusal
from .._settings.service import TESTED_VERSION, Tuned
from .._settings.tuning import Conditions, Result, TuningFile
from .._settings.workloads import Catalogue
from .engine import FindEngine
from .planner import Deployed, plan_host


def conditions_of(untuned: Plan, name: str, version: str) -> Conditions:
    service, host = untuned["services"][name], untuned["host"]
    instances, traffic = service["instances"], service["traffic"]
    cpus = {cpu for instance in instances for cpu in instance["allowed_cpus"]}
    workload = f"{traffic['input_tokens']}:{traffic['output_tokens']}"
    if traffic["shared_prefix_tokens"]:
        workload += f", {traffic['shared_prefixes']} x {traffic['shared_prefix_tokens']} shared"
    return Conditions(
        cpu=f"{host['cpu_model'] or host['arch']} ({host['isa']}{', bf16' if host['native_bf16'] else ''})",
        cores=sum(core[0] in cpus for node in untuned["nodes"] for core in node["cores"]),
        numa_nodes=len({node for instance in instances for node in instance["numa_nodes"]}),
        model=service["model"]["name"],
        workload=workload,
        requests=sum(instance["max_requests"] for instance in instances),
        goal=service["goal"],
        vllm_version=version,
    )


def plan_tuned(
    find: FindEngine, options: RawJson, catalogue: Catalogue, deployed: Deployed, file: TuningFile | None
) -> Plan:
    """A result that does not match, or no longer fits, is passed over with a warning."""
    plan = plan_host(find, options, catalogue, deployed)
    if file is None:
        return plan
    # A result holds whatever limit the latency targets lead to.
    untuned = plan_host(find, options, catalogue, deployed, forecast=False)
    tuned: dict[str, Tuned] = {}
    stale: dict[str, str] = {}
    for name in sorted(untuned["services"].keys() - deployed.kept.keys()):
        version = find(untuned["services"][name]["engine"]).version(options.get("version") or TESTED_VERSION)
        wanted = conditions_of(untuned, name, version)
        match = next((result for result in file.results if result.when == wanted), None)
        if match is None:
            stale[name] = _mismatch(wanted, file.results)
            continue
        try:
            plan = plan_host(find, options, catalogue, deployed, tuned | {name: match.settings})
            tuned[name] = match.settings
        except Refusal as refusal:
            stale[name] = f"The tuning result is stale: {refusal.text}"
    plan["warnings"] += [
        Warning(code="tuning_stale", text=f"{text} The planner's own settings apply; run tune.", service=name)
        for name, text in stale.items()
    ]
    return plan


def _mismatch(wanted: Conditions, results: list[Result]) -> str:
    if not results:
        return "vllm_tuning_file is missing, or holds no result."
    differences = (
        [f"{key} {value}, not {getattr(wanted, key)}" for key, value in result.when if value != getattr(wanted, key)]
        for result in results
    )
    nearest = min(differences, key=len)
    return f"The nearest tuning result is stale: it is for {'; '.join(nearest)}."
