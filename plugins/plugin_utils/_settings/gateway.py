"""A gateway's settings, as the operator gives them."""

from __future__ import annotations

import hashlib
import ipaddress
import json
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ...module_utils._contracts.gateway import ExtraConfig, Listener
from .._base.certificates import chain_facts, read_certificates, tidy_pem
from .._base.units import MIB
from .._base.validation import Count, Input, Size, Whole, matching
from .gateway_extra import read_extra_config

# Enough to tell keys apart, and too little to help anyone guess one.
KEY_ID_DIGITS = 4
EXTRA_CONFIG_ID_DIGITS = 8
SMALLEST_REQUEST_LIMIT, LARGEST_REQUEST_LIMIT = 16 * 1024, 64 * MIB


def _address(value: object) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if value == "localhost" else str(value).strip("[]")))
    except ValueError:
        raise ValueError("write an IP address, such as 127.0.0.1, or 0.0.0.0 for every interface") from None


def _key_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("put the key in quotes, so that YAML keeps it as text")
    # A key that was read from a file, or from a vault's block, ends with a newline.
    return value.removesuffix("\n")


def _readable(text: str) -> str:
    read_certificates(text)
    return text


def _request_size(size: int) -> int:
    if not SMALLEST_REQUEST_LIMIT <= size <= LARGEST_REQUEST_LIMIT:
        raise ValueError("write a size from 16KiB to 64MiB, with its unit, since a bare number means GiB")
    return size


def key_id(key: str) -> str:
    return _key_digest(key)[:KEY_ID_DIGITS]


def _key_digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest().upper()


Address = Annotated[str, BeforeValidator(_address)]
Port = Annotated[Count, Field(le=65535)]
Label = Annotated[str, matching(r"[\w.@-]{1,64}", "use up to 64 letters, digits, _, ., @ and - in a key's label")]
Key = Annotated[
    str,
    BeforeValidator(_key_text),
    matching(
        r"[!-~]([ -~]{0,510}[!-~])?", "a key has up to 512 printable ASCII characters, with no space at either end"
    ),
]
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
    port: Port = 8000
    api_keys: dict[Label, Key] = {}
    allow_no_keys: bool = False
    tls_certificate: Certificate | None = None
    tls_key: PrivateKey | None = None
    overflow: Literal["queue", "reject"] = "queue"
    queue_length: Whole | None = None
    queue_timeout: Annotated[Count, Field(le=86400)] = 120
    max_request_size: Annotated[Size, AfterValidator(_request_size)] | None = None
    gateway_memory: Size | None = None
    allow_downtime: bool = False
    open_firewall: bool = False
    metrics_bind_address: Address = "0.0.0.0"
    metrics_port: Port | None = None
    gateway_extra_config: Annotated[ExtraConfig, BeforeValidator(read_extra_config)] = {}

    @model_validator(mode="after")
    def _consistent(self) -> GatewaySettings:
        if bool(self.tls_certificate) != bool(self.tls_key):
            raise ValueError("vllm_tls_certificate and vllm_tls_key go together. Set both, or neither")
        if len(set(self.api_keys.values())) != len(self.api_keys):
            raise ValueError("two labels in vllm_api_keys have the same key, so the log could not tell them apart")
        if self.metrics_port == self.port:
            raise ValueError(f"metrics and clients cannot share port {self.port}. Set vllm_metrics_port to another")
        return self

    def key_digests(self) -> dict[str, str]:
        """Label -> SHA-256. The keys themselves are never written to a host."""
        return {label: _key_digest(key) for label, key in sorted(self.api_keys.items())}

    def listener(self) -> Listener:
        """The settings without their secrets, as plans and hosts record them."""
        listener: Listener = {
            "bind_address": self.bind_address,
            "port": self.port,
            "tls": bool(self.tls_key),
            "key_ids": {label: key_id(key) for label, key in sorted(self.api_keys.items())},
            "allow_no_keys": self.allow_no_keys,
            "overflow": self.overflow,
            "queue_length": self.queue_length,
            "queue_timeout": self.queue_timeout,
            "max_request_size": self.max_request_size,
            "open_firewall": self.open_firewall,
            "metrics_bind_address": self.metrics_bind_address,
            "metrics_port": self.metrics_port,
        }
        if self.gateway_memory:
            listener["memory"] = self.gateway_memory
        if self.tls_certificate:
            listener["certificate"] = chain_facts(self.tls_certificate)
        if self.gateway_extra_config:
            digest = hashlib.sha256(json.dumps(self.gateway_extra_config).encode()).hexdigest()
            listener["extra_config_id"] = digest[:EXTRA_CONFIG_ID_DIGITS]
        return listener
