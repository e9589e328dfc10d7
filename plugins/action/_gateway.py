"""Renders a host's or a fleet's gateway from the plans, and has the host check, load and prove it."""

from __future__ import annotations

import base64
import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypedDict, cast

from ..module_utils._base import paths
from ..module_utils._base.errors import OperatorError
from ..module_utils._contracts.deployment import HostPlan
from ..module_utils._contracts.gateway import EXTRA_FILE, ExtraConfig, Peer
from ..module_utils._contracts.raw import RawJson
from ..module_utils._contracts.survey import Survey
from ..module_utils._gateway.files import CONFIG
from ..plugin_utils._base.action import HAS_PYDANTIC, Action, say

if HAS_PYDANTIC:
    from ..plugin_utils._gateway.checks import distrust_text
    from ..plugin_utils._gateway.extra_config import rejection_text, without_extra_lines
    from ..plugin_utils._gateway.fleet import FleetRun, deployed_state, fleet_gateway
    from ..plugin_utils._gateway.gateway import Gateway, host_gateway
    from ..plugin_utils._gateway.keys import key_changes
    from ..plugin_utils._gateway.members import outcomes_so_far
    from ..plugin_utils._gateway.tls import Certifier
    from ..plugin_utils._reports.output import file_stem, write_reports


class FleetProgress(TypedDict):
    plans: dict[str, HostPlan]
    # The hosts that the run has finished with -> whether it removed them.
    done: dict[str, dict[str, bool]]
    # The hosts that the run has tried to connect to -> whether they were unreachable.
    contacts: dict[str, dict[str, bool]]
    # The fleet gateways that the run has checked -> each as a peer.
    checked: dict[str, dict[str, Peer | None]]


class Arguments(TypedDict, total=False):
    name: str
    # Without one, all of the gateway is set up.
    step: Literal["check", "credentials", "interim"]
    # Without these, a fleet gateway keeps its settings, and only its routes change. It is then proved with ``keys``.
    variables: RawJson
    keys: object
    survey: Survey
    drain_timeout: int
    answer_timeout: int
    # vllm_report_dir.
    folder: str

    # For a host's own gateway.
    planned: HostPlan

    # For a fleet gateway. ``hosts`` is an inventory pattern, and ``fleet`` is what this run has done to each host.
    hosts: str
    fleet: FleetProgress


class ActionModule(Action[Arguments]):
    def act(self, args: Arguments) -> Mapping[str, object]:
        is_fleet = args["name"] == paths.FLEET_GATEWAY
        certifier = Certifier(self.cache, self.host, self.address)
        gateway = (
            self._fleet(args, certifier) if is_fleet else host_gateway(args["planned"], args["variables"], certifier)
        )
        if args.get("step") == "credentials":
            return self._amend(gateway, args["survey"])
        if gateway.extra_config or gateway.untried:
            self._require_accepted(gateway)
        if args.get("step") == "check":
            # A host's own are in the table of plans.
            if is_fleet:
                self.cache.get(["key changes", self.host], lambda: self._name_key_changes(gateway, args["survey"]))
            return {"peer": gateway.peer}
        result = self._set_up(gateway, args)
        # Another run has changed its routes meanwhile. Each run brings only its own hosts, so both can be kept.
        while result.get("outdated"):
            gateway = self._fleet({**args, "survey": cast(Survey, self.call("_survey", {}))}, certifier)
            result = self._set_up(gateway, args)
        if result.get("undone") and not is_fleet and args["planned"]["instance_changes"]:
            # The files that it went back to know nothing of the replicas as they are now.
            deployed = args["survey"]["gateways"][paths.HOST_GATEWAY]
            if deployed and not args["planned"]["keeps_gateway"]:
                kept: HostPlan = {**args["planned"], "keeps_gateway": True, "listener": deployed["listener"]}
                self._set_up(host_gateway(kept, args["variables"]), args)
        self.warn(gateway.warnings())
        trusted = None if result.get("failed") else self._hand_over(gateway, args.get("folder"))
        return {**result, "examples": gateway.examples(self.host, trusted)}

    def _name_key_changes(self, gateway: Gateway, survey: Survey) -> None:
        deployed = survey["gateways"][gateway.name]
        for text in key_changes(deployed["listener"] if deployed else None, gateway.listener):
            say(f"{self.host}, as a fleet gateway: {text}")

    def _hand_over(self, gateway: Gateway, folder: str | None) -> Path | None:
        """Puts a certificate of the gateway's own where the operator can give it to clients."""
        certificate = gateway.listener.get("own_certificate")
        if not (certificate and folder) or self._task.check_mode:
            return None
        path = Path(folder, "certificates", gateway.name, f"{file_stem(self.host)}.pem").expanduser().absolute()
        write_reports(path.parent, {path.name: certificate})
        return path

    def _fleet(self, args: Arguments, certifier: Certifier) -> Gateway:
        survey, plans, done = args["survey"], args["fleet"]["plans"], args["fleet"]["done"]
        contacts, checked = args["fleet"]["contacts"], args["fleet"]["checked"]
        others = [name for name in self.task_vars["groups"].get("vllm_gateway", []) if name != self.host]
        absent = [
            name for name in others if self.variables_of(name, ["gateway_state"]).get("gateway_state") == "absent"
        ]
        pattern = args.get("hosts") or deployed_state(survey)["hosts"]
        # These steps come before any host is activated, and judge the hosts as they are planned to be.
        looking_ahead = args.get("step") in ("check", "credentials")
        run = FleetRun(
            pattern=pattern,
            assigned=set(self.hosts_matching(pattern)),
            outcomes=outcomes_so_far(plans, {host: done[host]["removed"] for host in done}, looking_ahead),
            variables=args.get("variables"),
            keys=args.get("keys"),
            is_interim=args.get("step") == "interim",
            missed=[host for host, contact in contacts.items() if contact.get("unreachable")],
            other_gateways=others,
            peers={name: checked[name]["peer"] for name in others if checked.get(name)} | dict.fromkeys(absent),
            distrust={host: planned.get("distrusted_by", {}) for host, planned in plans.items()},
        )
        return fleet_gateway(certifier, survey, run)

    def _set_up(self, gateway: Gateway, args: Arguments) -> RawJson:
        if gateway.keeps_extra_config:
            gateway = dataclasses.replace(gateway, extra_config=self._deployed_extra_config(gateway.name))
        timeouts = {name: value for name, value in args.items() if name.endswith("_timeout")}
        options = {"installation": gateway.installation(), "api_key": gateway.api_key, **timeouts}
        return self._shown(self.run_job("_gateway", options))

    def _amend(self, gateway: Gateway, survey: Survey) -> RawJson:
        deployed = survey["gateways"][gateway.name]
        amendment = gateway.amendment(deployed["listener"], survey["gateway_ca"]) if deployed else None
        return self._shown(self.call("_gateway_keys", {"amendment": amendment})) if amendment else {}

    def _shown(self, result: RawJson) -> RawJson:
        if result.get("failed"):
            result["msg"] = f"{self.host}: {result.get('msg')}"
        diff = result.pop("diff", [])
        return {**result, "diff": without_extra_lines(diff)} if self._task.diff else result

    def _require_accepted(self, gateway: Gateway) -> None:
        """A host that has no HAProxy yet accepts anything. It is asked again when its gateway is installed."""
        files = gateway.files()
        result = self.call("_gateway_check", {"files": files, "routes": gateway.untried})
        if result.get("failed"):
            raise OperatorError(f"The gateway's configuration could not be checked: {result.get('msg')}")
        for host, reason in result["distrusted"].items():
            raise OperatorError(f"{distrust_text(host, self.host, reason)} Nothing was changed.")
        if result["complaints"] and gateway.extra_config:
            raise OperatorError(rejection_text(files[CONFIG] or "", result["complaints"]))

    def _deployed_extra_config(self, name: str) -> ExtraConfig:
        path = paths.ETC / name / EXTRA_FILE
        result = self._execute_module("ansible.builtin.slurp", {"src": str(path)}, task_vars=self.task_vars)
        try:
            extra: ExtraConfig = json.loads(base64.b64decode(result["content"]))
        except (KeyError, ValueError):
            # Going on without it could drop a rule that keeps clients out.
            raise OperatorError(
                f"{path}, which holds the deployed vllm_gateway_extra_config, is missing or damaged. Run deploy."
            ) from None
        return extra
