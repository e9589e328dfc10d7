"""A gateway's settings, as the operator gives them."""

from __future__ import annotations

import hashlib
import ipaddress
import json
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ...module_utils._contracts.gateway import ExtraConfig, Listener
from .._base.certificates import OWN_DOMAIN, chain_facts, read_certificates, tidy_pem
from .._base.units import MIB
from .._base.validation import Count, Input, OneOrMany, Size, Spec, Whole, matching
from .gateway_extra import read_extra_config
from .service import DEFAULT_PORT, Port
from .teams import SECOND_KEY, Label, Team, key_digest, key_id

EXTRA_CONFIG_ID_DIGITS = 8
MOST_TEAMS = 1000
SMALLEST_REQUEST_LIMIT, LARGEST_REQUEST_LIMIT = 16 * 1024, 64 * MIB


def _address(value: object) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if value == "localhost" else str(value).strip("[]")))
    except ValueError:
        raise ValueError("write an IP address, such as 127.0.0.1, or 0.0.0.0 for every interface") from None


def _readable(text: str) -> str:
    read_certificates(text)
    return text


def _request_size(size: int) -> int:
    if not SMALLEST_REQUEST_LIMIT <= size <= LARGEST_REQUEST_LIMIT:
        raise ValueError("write a size from 16KiB to 64MiB, with its unit, since a bare number means GiB")
    return size


def _origin(value: object) -> str:
    """As a browser spells it."""
    text = str(value).strip().lower().rstrip("/")
    if not re.fullmatch(r"https?://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?", text):
        raise ValueError("write a scheme and a host, such as https://chat.example.org, with no path and no *")
    return text.removesuffix(":443" if text.startswith("https:") else ":80")


Address = Annotated[str, BeforeValidator(_address)]
Certificate = Annotated[
    str,
    matching(r"(?s).*-----BEGIN CERTIFICATE-----.*", "give PEM text, not a path: use lookup('file', ...)"),
    AfterValidator(tidy_pem),
    AfterValidator(_readable),
]
PrivateKey = Annotated[
    str,
    matching(r"(?s).*-----BEGIN (RSA |EC )?PRIVATE KEY-----.*", "give an unencrypted key as PEM text"),
    AfterValidator(tidy_pem),
]


class GatewaySettings(Input):
    bind_address: Address = "127.0.0.1"
    """The IP address that clients connect to."""
    port: Port = DEFAULT_PORT
    """The port that clients connect to."""
    api_keys: dict[Label, Team] = {}
    """A map from a label to a key that clients may use, or to a team. A team is a map with keys (one, or two for a
    rotation), and optionally models, requests_per_minute, requests_at_once and priority, which is interactive or batch.
    Hosts store only a hash of each key.
    """
    cors_origins: Annotated[list[Annotated[str, BeforeValidator(_origin)]], OneOrMany] = []
    """The origins whose web pages may call the gateway, such as https://chat.example.org."""
    allow_no_keys: bool = False
    """Whether the gateway may listen beyond loopback without any key."""
    restore_keys: Annotated[list[Label], OneOrMany] = []
    """The labels whose revoked keys may come back. Give it with -e for one run."""
    allow_plain_http: bool | None = None
    """Whether a gateway without vllm_tls_certificate serves plain HTTP beyond loopback, as behind a load balancer that
    ends TLS. Otherwise it makes its own certificate. A gateway that serves HTTP today switches only if this is false.
    """
    tls_certificate: Certificate | None = None
    """The gateway's certificate chain, as PEM text. Setting it turns TLS on, also on loopback."""
    tls_key: PrivateKey | None = None
    """The certificate's private key, as PEM text."""
    overflow: Literal["queue", "reject"] = "queue"
    """What the gateway does with requests beyond the number that the plan serves at once."""
    queue_length: Whole | None = None
    """The number of requests that may wait for each model. The default is twice the number that are served at once."""
    queue_timeout: Annotated[Count, Field(le=86400)] = 120
    """The seconds that a request may wait in the queue."""
    max_request_size: Annotated[Size, AfterValidator(_request_size)] | None = None
    """The largest request body, up to 64MiB. The default is 32 bytes for each token of the longest length, rounded up
    to whole MiB, and at least 25MiB with a model for images or speech. That default shrinks to fit the gateway's
    memory, but a size that you set is refused if it does not fit.
    """
    gateway_memory: Size | None = None
    """The memory that a gateway plans within. The default is three quarters of a machine that has no replicas, and
    otherwise a part of what the plan leaves for the operating system.
    """
    allow_downtime: bool = False
    """Whether a change may cut clients off, as by taking a model's last healthy host or its last route. Give it with -e
    for one run.
    """
    open_firewall: bool = False
    """Whether to open the gateway's ports in firewalld's default zone, or in ufw."""
    metrics_bind_address: Address | None = None
    """The IP address that the scraper connects to. The default is the one that clients connect to."""
    metrics_port: Port | None = None
    """The port for Prometheus. Setting it turns metrics on. The port serves nothing else, and needs no key."""
    gateway_extra_config: Annotated[
        ExtraConfig, BeforeValidator(read_extra_config), Spec(type="raw", default=None)
    ] = {}
    """Your own HAProxy configuration, as text with whole sections, or as a map from global, defaults, frontend or
    backend to lines that are added there.
    """

    @model_validator(mode="after")
    def _consistent(self) -> GatewaySettings:
        if bool(self.tls_certificate) != bool(self.tls_key):
            raise ValueError("vllm_tls_certificate and vllm_tls_key go together. Set both, or neither")
        if len(self.api_keys) > MOST_TEAMS:
            raise ValueError(
                f"vllm_api_keys has {len(self.api_keys)} labels, and the limit is {MOST_TEAMS}. Merge some"
            )
        keys = [key for team in self.api_keys.values() for key in set(team.keys)]
        if len(set(keys)) != len(keys):
            raise ValueError("two labels in vllm_api_keys have the same key, so the log could not tell them apart")
        if self.metrics_port == self.port:
            raise ValueError(f"metrics and clients cannot share port {self.port}. Set vllm_metrics_port to another")
        return self

    @property
    def needs_own_certificate(self) -> bool:
        return not (
            self.tls_certificate or self.allow_plain_http or ipaddress.ip_address(self.bind_address).is_loopback
        )

    def labelled_keys(self) -> dict[str, str]:
        return {
            label + suffix: key
            for label, team in sorted(self.api_keys.items())
            for suffix, key in zip(("", SECOND_KEY), dict.fromkeys(team.keys), strict=False)
        }

    def key_digests(self) -> dict[str, str]:
        """Label -> SHA-256. The keys themselves are never written to a host."""
        return {label: key_digest(key) for label, key in self.labelled_keys().items()}

    def listener(self) -> Listener:
        """The settings without their secrets, as plans and hosts record them."""
        listener: Listener = {
            "bind_address": self.bind_address,
            "port": self.port,
            "tls": bool(self.tls_certificate) or self.needs_own_certificate,
            "key_ids": {label: key_id(key) for label, key in self.labelled_keys().items()},
            "allow_no_keys": self.allow_no_keys,
            "overflow": self.overflow,
            "queue_length": self.queue_length,
            "queue_timeout": self.queue_timeout,
            "max_request_size": self.max_request_size,
            "open_firewall": self.open_firewall,
            "metrics_bind_address": self.metrics_bind_address or self.bind_address,
            "metrics_port": self.metrics_port,
        }
        if teams := {label: team.rules() for label, team in sorted(self.api_keys.items()) if team.rules()}:
            listener["teams"] = teams
        if self.cors_origins:
            listener["cors_origins"] = sorted(set(self.cors_origins))
        if self.gateway_memory:
            listener["memory"] = self.gateway_memory
        if self.tls_certificate:
            listener["certificate"] = chain_facts(self.tls_certificate)
            if "".join(listener["certificate"]["names"][:1]).endswith(OWN_DOMAIN):
                listener["own_certificate"] = self.tls_certificate
        if self.gateway_extra_config:
            digest = hashlib.sha256(json.dumps(self.gateway_extra_config).encode()).hexdigest()
            listener["extra_config_id"] = digest[:EXTRA_CONFIG_ID_DIGITS]
        return listener
