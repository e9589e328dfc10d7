"""Measures a host's deployed services: under load through its gateway, or to their limits on a drained replica."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import TypedDict, cast

from ..module_utils._base import paths
from ..module_utils._contracts.gateway import Listener
from ..module_utils._contracts.host import HostFacts
from ..module_utils._contracts.load import BenchmarkResult, CapacityResult
from ..module_utils._contracts.raw import RawJson
from ..module_utils._contracts.record import Record, State
from ..module_utils._contracts.reports import HostBenchmark
from ..module_utils._contracts.survey import Survey
from ..module_utils._load.benchmark import benchmark_loads
from ..module_utils._load.capacity import capacity_steps
from ..module_utils._load.meter import planned_requests
from ..plugin_utils._base.action import HAS_PYDANTIC, Action

if HAS_PYDANTIC:
    from ..module_utils._gateway.listener import url_of
    from ..plugin_utils._analysis.conditions import benchmarked_service, describe_service
    from ..plugin_utils._analysis.measurable import expected_seconds, measurable_services, refuse_divided, served_now
    from ..plugin_utils._base.refusal import Refusal
    from ..plugin_utils._deploy.installation.choice import require_todays_code
    from ..plugin_utils._deploy.speed import calibration_orders, conditions_of, predictor_of
    from ..plugin_utils._fleet.batches import kind_of
    from ..plugin_utils._gateway.proofs import rules_of, usable_key
    from ..plugin_utils._reports.runbook import runbook_page
    from ..plugin_utils._settings.variables import Variables, read_variables


class Arguments(TypedDict, total=False):
    # Whether only to say what it would take out, and for how long.
    only_choose: bool
    variables: RawJson
    facts: HostFacts
    survey: Survey


class ActionModule(Action[Arguments]):
    def act(self, args: Arguments) -> Mapping[str, object]:
        variables, survey = read_variables(args["variables"]), args["survey"]
        if variables.measuring.benchmark_mode == "calibrate":
            return self._calibrate(survey, args["facts"], variables)
        capacity = variables.measuring.benchmark_mode == "capacity"
        # A drained service takes no requests through the gateway, but a capacity run goes straight to a replica.
        states: list[State] = ["present", "drained"] if capacity else ["present"]
        record, names = measurable_services(survey, *states)
        if not capacity:
            refuse_divided(record, names)
        if capacity and not self.claims(["capacity", kind_of(record["plan"])]):
            return {"skipped": True, "msg": "Another host of this kind is measured."}
        seconds = {name: self._seconds(record, name, args["facts"], variables) for name in names}
        if args.get("only_choose"):
            running = Counter(paths.service_of(name) for name, one in survey["instances"].items() if one["running"])
            alone = (name for name in names if running[name] < 2)
            return {"interrupts": served_now(record, survey, alone), "seconds": sum(seconds.values())}
        self.report(
            f"is measured for about {math.ceil(sum(seconds.values()) / 60)} min, if it is as fast as predicted."
        )
        if self._task.check_mode:
            return {"changed": capacity, "msg": f"It would measure {', '.join(names)}."}
        gateway = survey["gateways"][paths.HOST_GATEWAY]
        if not gateway:
            raise Refusal("not_deployed", "Its gateway is not set up. Run deploy first.")
        options = self._options(variables, gateway["listener"])
        measured: HostBenchmark = {"services": {}, "capacities": {}, "targets": variables.targets()}
        for name in names:
            own = {"service": name, "targets": variables.targets(name)}
            once = {"conditions": conditions_of(record, name, args["facts"])}
            result = self.run_job("_benchmark", options | own, once, seconds[name])
            if result.get("failed"):
                return result
            if capacity:
                found = cast(CapacityResult, result)["capacity"]
                page = runbook_page(self.host, name, record, gateway["listener"], found)
                measured["capacities"][name] = {"capacity": found, "page": page}
            else:
                loads = cast(BenchmarkResult, result)["loads"]
                predictor = predictor_of(record, name, args["facts"], with_benchmark=False)
                limit = planned_requests(record["plan"]["services"][name])
                predicted = predictor.speed(load["concurrency"] for load in loads if load["concurrency"] <= limit)
                measured["services"][name] = benchmarked_service(describe_service(record, name), loads, predicted)
        return {"changed": capacity, **measured}

    def _seconds(self, record: Record, name: str, facts: HostFacts, variables: Variables) -> float:
        service, measuring = record["plan"]["services"][name], variables.measuring
        loads = benchmark_loads(service, measuring.benchmark_concurrency)
        if measuring.benchmark_mode == "capacity":
            loads = [load for _ladder, load in capacity_steps(service)]
        return expected_seconds(loads, service, predictor_of(record, name, facts).level)

    def _calibrate(self, survey: Survey, facts: HostFacts, variables: Variables) -> Mapping[str, object]:
        record = survey["record"]
        if not record:
            raise Refusal("not_deployed", "Nothing is deployed here. Run deploy, which calibrates a new host.")
        orders = calibration_orders(record, record["plan"]["services"], facts)
        if not orders:
            raise Refusal("nothing_to_measure", "A quantised checkpoint cannot be calibrated. Run a load benchmark.")
        for order in orders:
            require_todays_code(record, order["service"], variables.install)
        if self._task.check_mode:
            return {"changed": True, "msg": f"It would calibrate {', '.join(order['service'] for order in orders)}."}
        return self.run_job("_calibration", {"is_asked_for": True}, once={"orders": orders})

    def _options(self, variables: Variables, listener: Listener) -> dict[str, object]:
        key = usable_key(variables.raw.get("api_keys"), listener)
        if listener["key_ids"] and not key:
            raise Refusal("api_keys", "Its gateway knows none of the keys in vllm_api_keys. Give one that is deployed.")
        if rules_of(key, listener).keys() - {"priority"}:
            text = "Every key in vllm_api_keys has limits, which a benchmark would measure. Deploy one that has none."
            raise Refusal("api_keys", text)
        return {
            "mode": variables.measuring.benchmark_mode,
            "url": url_of(listener),
            "api_key": key,
            "levels": variables.measuring.benchmark_concurrency,
            "drain_timeout": variables.operation.drain_timeout,
            "start_timeout": variables.operation.start_timeout,
        }
