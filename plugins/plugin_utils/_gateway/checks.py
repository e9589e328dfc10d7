"""What would make a gateway unsafe or unable to start, found before anything changes."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator, Mapping

from ...module_utils._base import paths
from ...module_utils._contracts.deployment import HostPlan
from ...module_utils._contracts.gateway import Listener, Member, Revocations
from ...module_utils._contracts.survey import ListeningSocket, Survey
from ...module_utils._gateway.listener import is_loopback, ports, sockets, url_at
from .._base.certificates import date_of, server_context
from .._base.refusal import Refusal, did_you_mean
from .._settings.gateway import GatewaySettings
from .keys import revival_problems

# Each is a refusal's code and its text.
Problems = Iterator[tuple[str, str]]
MOST_NAMES = 500
WILDCARDS = ("0.0.0.0", "::")


def refuse_first(problems: Iterable[tuple[str, str]]) -> None:
    """The refusal has the first problem's code, and the text of them all."""
    found = list(problems)
    if found:
        raise Refusal(found[0][0], " ".join(text for _code, text in found))


def system_problems(survey: Survey) -> Problems:
    if not survey["platform"]["family"]:
        yield "unsupported_os", f"{survey['platform']['name']} is not supported. Use Debian, Ubuntu or the RHEL family."
    if not survey["systemd"]:
        yield "no_systemd", "systemd is not running here. Boot the host, or the container, with it as PID 1."


def setting_problems(settings: GatewaySettings) -> Problems:
    """Those that no host is needed to find."""
    listener, now = settings.listener(), time.time()
    if not (is_loopback(listener) or listener["key_ids"] or listener["allow_no_keys"]):
        text = f"The gateway would listen on {listener['bind_address']} with no key, open to anyone who can reach it."
        yield "no_api_keys", f"{text} Set vllm_api_keys, or vllm_allow_no_keys: true."
    if not (settings.tls_certificate and settings.tls_key):
        return
    facts = listener["certificate"]
    if not server_context(settings.tls_certificate, settings.tls_key):
        text = "vllm_tls_key is not the key of vllm_tls_certificate's first certificate."
        yield "tls", f"{text} Give its own, unencrypted."
    if facts["expires"] < now:
        yield "tls", f"vllm_tls_certificate expired on {date_of(facts['expires'])}. Give a current one."
    if facts["starts"] > now:
        yield "tls", f"vllm_tls_certificate is not valid before {date_of(facts['starts'])}. Deploy it after that."


def listener_problems(
    name: str, settings: GatewaySettings, survey: Survey, revoked_elsewhere: Revocations | None = None
) -> Problems:
    listener = settings.listener()
    yield from setting_problems(settings)
    prefix = "vllm_" if name == paths.HOST_GATEWAY else "vllm_gateway_"
    others = [state["listener"] for other, state in survey["gateways"].items() if state and other != name]
    for setting, (address, port) in sockets(listener).items():
        if any(port in ports(other) for other in others):
            yield "port_in_use", f"This host's other gateway has port {port}. Set {prefix}{setting} to another."
        elif any(_collides(address, port, other) for other in survey["listeners"]):
            yield (
                "port_in_use",
                f"Another process listens on port {port}. Stop it, or set {prefix}{setting} to another.",
            )
    deployed = state["listener"] if (state := survey["gateways"][name]) else None
    yield from revival_problems(settings, deployed, (revoked_elsewhere or {}) | survey["revoked"][name])
    # A fleet gateway that has lost gateway.json may be serving anything.
    is_unknown = name == paths.FLEET_GATEWAY and survey["routed"] and not survey["own_certificates"][name]
    serves_http = not deployed["tls"] if deployed else is_unknown
    if "own_certificate" in listener and serves_http and settings.allow_plain_http is None:
        yield (
            "plain_http",
            f"The gateway serves plain HTTP, so on {listener['bind_address']} the network sees keys and prompts. "
            "To switch it to HTTPS with a certificate of its own, set vllm_allow_plain_http: false; its clients must "
            "then use https. To keep HTTP, as behind a load balancer that ends TLS, set it to true.",
        )
    if deployed and "certificate" in deployed and "certificate" in listener and not settings.allow_downtime:
        yield from _replacement_problems(deployed, listener)


def peer_port_problems(port: int, listener: Listener, survey: Survey) -> Problems:
    own = survey["gateways"][paths.HOST_GATEWAY]
    ours = ports(listener) | (ports(own["listener"]) if own else set())
    if port in ours or any(_collides(listener["bind_address"], port, other) for other in survey["listeners"]):
        yield "port_in_use", f"Port {port} is in use. Set vllm_gateway_peer_port to another."


def size_problems(served_names: Iterable[str]) -> Problems:
    if (count := len(set(served_names))) > MOST_NAMES:
        text = f"The gateway would have {count} served names, and the limit is {MOST_NAMES}."
        yield "too_many_names", f"{text} Give fewer in vllm_served_names and vllm_adapters."


def _replacement_problems(deployed: Listener, wanted: Listener) -> Problems:
    before, after = deployed["certificate"]["names"], wanted["certificate"]["names"]
    if "own_certificate" in wanted and "own_certificate" not in deployed:
        text = "vllm_tls_certificate is not set, and clients would not trust a certificate of the gateway's own."
        yield "tls", f"{text} Set it again, or set vllm_allow_downtime: true."
    elif before and not keeps_a_name(before, after):
        yield (
            "tls",
            f"vllm_tls_certificate is for {', '.join(after) or 'no name'}, and clients know this host as "
            f"{', '.join(before)}. Give this host's own certificate, or set vllm_allow_downtime: true.",
        )


def keeps_a_name(before: Iterable[str], after: Iterable[str]) -> bool:
    def forms(name: str) -> set[str]:
        return {name.lower(), "*." + name.lower().partition(".")[2]}

    return any(old.lower() in forms(new) or new.lower() in forms(old) for old in before for new in after)


def move_problems(deployed: Listener, wanted: Listener) -> Problems:
    """Nothing can tell a fleet gateway's clients where it has gone."""
    narrower = wanted["bind_address"] not in (*WILDCARDS, deployed["bind_address"]) and not is_loopback(deployed)
    if narrower or (deployed["port"], deployed["tls"]) != (wanted["port"], wanted["tls"]):
        old, new = (url_at(listener, listener["bind_address"]) for listener in (deployed, wanted))
        yield (
            "downtime",
            f"The fleet gateway would move from {old} to {new}, which cuts its clients off. Keep it where it is with "
            "vllm_gateway_port, vllm_gateway_bind_address and its TLS variables, or set vllm_allow_downtime: true.",
        )


def member_problems(gateway: str, listener: Listener, has_ca: bool, members: Mapping[str, Member]) -> Problems:
    for name, member in members.items():
        theirs = member["listener"]
        if is_loopback(theirs) and name != gateway:
            yield (
                "unreachable_host",
                f"{name} listens on {theirs['bind_address']} alone. Set its vllm_bind_address to 0.0.0.0.",
            )
        for setting, (_address, port) in sockets(listener).items():
            if name == gateway and port in ports(theirs):
                yield "port_in_use", f"Both of its gateways want port {port}. Set vllm_gateway_{setting} to another."
        if theirs["tls"] and not has_ca and "own_certificate" not in theirs:
            yield (
                "tls",
                f"{name} uses TLS. Set vllm_gateway_ca to the certificate of the authority that signed its own.",
            )
        names = (member["address"], member["certificate_name"]) if theirs["tls"] else (member["address"],)
        if odd := next((text for text in names if not re.fullmatch(r"[\w.:%\[\]-]+", text, re.ASCII)), None):
            yield "host_name", f"{name} would be reached as {odd!r}. Set its vllm_advertise_address to a DNS name."
        if theirs["key_ids"] and not listener["key_ids"]:
            yield "api_keys", f"{name} wants a key, and this gateway takes none. Give both the same vllm_api_keys."


def key_problems(listener: Listener, members: Mapping[str, Member]) -> Problems:
    """A client's key is passed on, so each host must know every key of the gateway."""
    for name, member in members.items():
        theirs = set(member["listener"]["key_ids"].values())
        unknown = [label for label, key_id in listener["key_ids"].items() if theirs and key_id not in theirs]
        if unknown:
            yield "api_keys", f"{name} lacks this gateway's key {unknown[0]}. Give both the same vllm_api_keys."


def lockout_problems(listener: Listener, members: Mapping[str, Member]) -> Problems:
    ours = set(listener["key_ids"].values())
    theirs = [set(member["listener"]["key_ids"].values()) for member in members.values()]
    if ours and theirs and all(keys and keys.isdisjoint(ours) for keys in theirs):
        yield "api_keys", "None of its hosts has any of these vllm_api_keys. Deploy the hosts in the same run."


def unserved_models(fleet: list[HostPlan]) -> list[str]:
    """Only the whole fleet can tell, since each host may serve a part of a team's models."""
    plans = [plan for planned in fleet if (plan := planned.get("plan"))]
    served = {name for plan in plans for service in plan["services"].values() for name in service["served_names"]}
    teams = (
        team for planned in fleet if "listener" in planned for team in planned["listener"].get("teams", {}).items()
    )
    missing = {(label, name) for label, rules in teams for name in rules.get("models", ()) if name not in served}
    return [
        f"vllm_api_keys lets {label} use {name}, which no host serves. {did_you_mean(name, served)}"
        for label, name in sorted(missing)
    ]


def distrust_text(host: str, gateway: str, reason: str) -> str:
    return (
        f"The fleet gateway {gateway} would refuse the certificate of {host}: {reason}. The certificate needs the name "
        "that the gateway reaches the host by, and vllm_gateway_ca must hold the authority that signed it."
    )


def lost_route_text(name: str, gateway: str) -> str:
    return (
        f"No host would be left to serve {name} behind {gateway}. Keep that name in vllm_served_names, "
        "or set vllm_allow_downtime: true."
    )


def _collides(address: str, port: int, other: ListeningSocket) -> bool:
    overlaps = address in WILDCARDS or other["address"] in (*WILDCARDS, address)
    return other["port"] == port and overlaps and other["ours"] != paths.GATEWAY_USER
