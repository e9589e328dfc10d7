"""A gateway's settings: as the operator gives them, and without their secrets as hosts record them."""

from __future__ import annotations

import hashlib
import ipaddress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from .._base.units import MIB
from .._base.validation import Count, Input, Size, Whole, matching

# Enough to tell keys apart, and too little to help anyone guess one.
KEY_ID_DIGITS = 4


def _address(value: Any) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if value == "localhost" else str(value).strip("[]")))
    except ValueError:
        raise ValueError("write an IP address, such as 127.0.0.1, or 0.0.0.0 for every interface") from None


def _key_text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("put the key in quotes, so that YAML keeps it as text")
    # A key that was read from a file, or from a vault's block, ends with a newline.
    return value.removesuffix("\n")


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
    str, matching(r"(?s).*-----BEGIN CERTIFICATE-----.*", "give PEM text, not a path: use lookup('file', ...)")
]
PrivateKey = Annotated[
    str, matching(r"(?s).*-----BEGIN (RSA |EC )?PRIVATE KEY-----.*", "give an unencrypted key as PEM text")
]


class Listener(BaseModel):
    bind_address: str
    port: int
    tls: bool
    key_ids: dict[str, str]
    allow_no_keys: bool
    overflow: Literal["queue", "reject"]
    queue_length: int | None
    queue_timeout: int
    max_request_size: int | None
    open_firewall: bool
    metrics_bind_address: str
    metrics_port: int | None

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.bind_address).is_loopback

    @property
    def is_wildcard(self) -> bool:
        return ipaddress.ip_address(self.bind_address).is_unspecified

    def sockets(self) -> dict[str, tuple[str, int]]:
        """The setting that names a port -> the address and that port."""
        metrics = {"metrics_port": (self.metrics_bind_address, self.metrics_port)} if self.metrics_port else {}
        return {"port": (self.bind_address, self.port), **metrics}

    def ports(self) -> set[int]:
        return {port for _address, port in self.sockets().values()}

    def url(self, address: str = "127.0.0.1") -> str:
        """``address`` stands in for a wildcard."""
        address = address if self.is_wildcard else self.bind_address
        return f"{'https' if self.tls else 'http'}://{f'[{address}]' if ':' in address else address}:{self.port}"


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
    max_request_size: Annotated[Size, Field(ge=16 * 1024, le=64 * MIB)] | None = None
    open_firewall: bool = False
    metrics_bind_address: Address = "0.0.0.0"
    metrics_port: Port | None = None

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
        return {label: hashlib.sha256(key.encode()).hexdigest().upper() for label, key in sorted(self.api_keys.items())}

    def listener(self) -> Listener:
        return Listener(
            **self.model_dump(exclude={"api_keys", "tls_certificate", "tls_key"}),
            tls=bool(self.tls_key),
            key_ids={label: digest[:KEY_ID_DIGITS] for label, digest in self.key_digests().items()},
        )
