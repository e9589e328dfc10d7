"""Proves a gateway with real requests: each host from the gateway's machine first, and then the client's whole path."""

from __future__ import annotations

import dataclasses
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from .._base import paths
from .._base.errors import OperatorError
from .._base.job import Progress
from .._contracts.gateway import Installation, Proofs, Route, RouteProof
from .._contracts.results import GatewayResult
from .._gateway import files
from .._gateway.change import GatewayChange
from .._system import firewall
from .._system.endpoint import Endpoint
from .._system.haproxy import Haproxy, Row, identifier, is_up
from .proof import Expected, prove, wait_for_health

# The engines have been proven by now, so a longer silence is a closed port or a wrong address.
HEALTH_SECONDS = 30
HOSTS_AT_ONCE = 16


@dataclass
class GatewayProver:
    name: str
    proofs: Proofs
    api_key: str | None
    answer_timeout: int
    progress: Progress
    answers: list[str] = field(default_factory=list)
    # Models that have no healthy host, and had none before the change. Going back would not help them.
    unserved: list[str] = field(default_factory=list)
    _served_before: set[str] = field(default_factory=set)

    def before(self, draft: Path) -> None:
        self._served_before = {row["pxname"] for row in self._servers() if is_up(row)}

        def ask_host(proof: RouteProof) -> None:
            authorities = str(draft / proof["trusted"])
            try:
                self._ask(Endpoint(proof["url"], self.api_key, authorities, proof["server_name"]), proof)
            except OperatorError as error:
                text = f"It gets no answer from {proof['host']}, so the gateway was left as it is: {error.text}"
                raise OperatorError(text, **error.details) from None

        with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
            list(pool.map(ask_host, (proof for proof in self.proofs["requests"] if proof["host"])))

    def after(self) -> None:
        self.progress("asking through the gateway")
        expected = self._served_before | {proof["backend"] for proof in self.proofs["requests"] if proof["host"]}
        up = self._checked_backends()
        certificate = str(paths.ETC / self.name / files.CERTIFICATE)
        for proof in (proof for proof in self.proofs["requests"] if not proof["host"]):
            if self.name == paths.FLEET_GATEWAY and proof["backend"] not in up | expected:
                self.unserved.append(proof["model"])
                continue
            endpoint = Endpoint(proof["url"], self.api_key, certificate, proof["server_name"], pinned=True)
            answer = self._ask(endpoint, proof)
            if answer is not None:
                if self.proofs["large_request"] and not self.answers:
                    self._ask(dataclasses.replace(endpoint, least_bytes=self.proofs["large_request"]), proof)
                self.answers.append(answer)

    def _ask(self, endpoint: Endpoint, proof: RouteProof) -> str | None:
        interface = self.proofs["interfaces"][proof["interface"]]
        expected = Expected(
            proof["model"], interface, health_path=proof["health_path"], answer_timeout=self.answer_timeout
        )
        if not proof["may_ask"]:
            wait_for_health(endpoint, expected, HEALTH_SECONDS)
            return None
        return prove(endpoint, expected, None, HEALTH_SECONDS, lambda _text: None)["answer"]

    def _checked_backends(self) -> set[str]:
        """Those with a server that is up, once HAProxy's own checks agree that the hosts which answered are."""
        awaited = {(proof["backend"], identifier(proof["host"])) for proof in self.proofs["requests"] if proof["host"]}
        deadline = time.monotonic() + HEALTH_SECONDS
        while True:
            rows = self._servers()
            # A new worker takes a server to be up until it has checked it.
            unchecked = any(is_up(row) and row["check_status"].endswith("INI") for row in rows)
            down = [row for row in rows if (row["pxname"], row["svname"]) in awaited and not is_up(row)]
            if not (unchecked or down) or time.monotonic() > deadline:
                break
            time.sleep(0.1)
        if down:
            seen = down[0]["last_chk"] or down[0]["check_desc"] or down[0]["status"]
            raise OperatorError(f"{down[0]['svname']} answers, but fails HAProxy's health check ({seen}).")
        return {row["pxname"] for row in rows if is_up(row)}

    def _servers(self) -> list[Row]:
        return [row for row in Haproxy(self.name).rows() if row["svname"] != "BACKEND"]


def set_up(wanted: Installation, change: GatewayChange, prover: GatewayProver) -> GatewayResult:
    name, ports = wanted["name"], wanted["firewall_ports"]
    with change.alone():
        if wanted["planned_from"] not in (None, files.members_digest(files.read_state(name))):
            raise OperatorError("Another run changed its hosts after this one read them.", outdated=True)
        loaded = change.apply(wanted["files"], wanted["units"], prover, wanted["moves"], wanted["restored"])
    opened = firewall.set_ports(name, ports, change.check_mode)
    changed = loaded["changed"] or opened["changed"]
    if prover.unserved:
        text = (
            f"It is up to date, but no host behind it is serving {', '.join(prover.unserved)}. Run status to see why."
        )
        raise OperatorError(text, changed=changed)
    return {
        "changed": changed,
        "diff": loaded["diff"] + opened["diff"],
        "notes": opened["notes"] + change.rotation.warnings,
        "answers": prover.answers,
    }


def newly_distrusted(routes: Mapping[str, Route], authorities: str) -> dict[str, str]:
    """Host -> why those authorities reject its certificate. One that is down, or rejected already, is left out."""
    deployed = paths.ETC / paths.FLEET_GATEWAY / files.AUTHORITIES

    def rejection(route: Route, file: Path) -> str | None:
        text = Endpoint(route["url"], None, str(file), route["server_name"]).request("/health", timeout=5)[1]
        return text if "CERTIFICATE_VERIFY_FAILED" in text else None

    def verdict(route: Route) -> str | None:
        text = rejection(route, Path(wanted.name))
        return None if text is None or rejection(route, deployed) else text

    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as wanted, ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
        wanted.write(authorities)
        wanted.flush()
        return {host: text for host, text in zip(routes, pool.map(verdict, routes.values())) if text}
