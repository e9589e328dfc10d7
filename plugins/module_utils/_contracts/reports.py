"""The files that playbooks write for operators and their programs: plan.json, status.json, audit.json and the rest.

Their format versions are in deployment.py, status.py, load.py and tuning.py, with the types that they are built from.
"""

from __future__ import annotations

from typing import Literal, TypedDict

from .gateway import CertificateFacts, Revocation
from .host import Calibration, HostFacts
from .install import Kind, Package
from .load import (
    CapacityAge,
    CapacityRecord,
    GatewayFigures,
    LatencyTargets,
    MeasuredLoad,
    ReplicaStatus,
    Side,
    TeamUsage,
)
from .model import ModelName
from .plan import Plan, Speed
from .record import Event, State, States
from .survey import Failure
from .tuning import Settings, TrialResult

AUDIT_FORMAT_VERSION = 1
CANDIDATES_FORMAT_VERSION = 1


class Socket(TypedDict):
    address: str
    port: int


class NamedSocket(Socket):
    # gateway, metrics, or a replica's name.
    name: str


class PublicHostPlan(TypedDict, total=False):
    """The part of a HostPlan that later releases keep. A key without a value is left out."""

    facts: HostFacts
    plan: Plan
    change: str
    instance_changes: dict[str, str]
    states: States
    notes: list[str]
    refusal: Failure
    problem: str
    ports: list[NamedSocket]


class KindCount(TypedDict):
    """How many hosts of one kind would meet a demand by themselves. None means that no number would."""

    hosts: list[str]
    hardware: str
    needed: int | None
    # At the fast and the slow end of the prediction's range.
    fewest: int | None
    most: int | None
    # Of the hosts that are needed, and of the demand's output tokens.
    cost_per_hour: float | None
    cost_per_million_tokens: float | None


class DemandVerdict(TypedDict):
    requests_per_minute: float
    hosts: int
    met: bool
    met_with_one_down: bool
    kinds: list[KindCount]


class PlanFile(TypedDict):
    format_version: int
    fleet_gateways: dict[str, Socket]
    hosts: dict[str, PublicHostPlan]
    # By served name.
    demand: dict[str, DemandVerdict]


class ServiceHeadline(TypedDict):
    model: ModelName
    dtype: str
    max_model_len: int
    tensor_parallel_size: int
    # These two are for all of its replicas together.
    max_requests: int
    memory_bytes: int
    replicas: int
    kv_cache_bytes: int


class PlanSummary(TypedDict):
    """What a run publishes to AWX."""

    format_version: int
    # An outcome, such as restart or refused -> how many hosts have it.
    counts: dict[str, int]
    # Host -> its outcome.
    hosts: dict[str, str]
    services: dict[str, dict[str, ServiceHeadline]]
    refusals: dict[str, str]


class ReplicaReport(ReplicaStatus):
    max_requests: int
    planned_memory_bytes: int
    # ok, down, silent, out of rotation, or the state of a service that does not serve.
    health: str


class RecommendedSettings(TypedDict):
    """The role's variables, less "vllm_"."""

    max_model_len: int
    concurrency: int
    kv_cache_space: str


class Recommendation(TypedDict):
    # None where there is nothing to recommend.
    settings: RecommendedSettings | None
    reasons: list[str]


class _Advised(TypedDict, total=False):
    # Only for a service that the inventory lists.
    recommendation: Recommendation


class _Engine(TypedDict, total=False):
    # As messages print it. It is vLLM where this is missing, and vllm_version is this engine's own.
    engine: str


class _Model(TypedDict, total=False):
    # An earlier release's status.json lacks these.
    model: ModelName
    side: Side


class ServiceReport(_Advised, _Engine, _Model):
    state: State
    vllm_version: str
    gateway: GatewayFigures
    capacity_record: CapacityAge | None
    replicas: dict[str, ReplicaReport]


class _Usage(TypedDict, total=False):
    # Only where it could be read. A fleet gateway knows only of its own refusals.
    usage: list[TeamUsage]


class _History(TypedDict, total=False):
    history: list[Event]


class HostReport(_Usage, _History):
    services: dict[str, ServiceReport]
    problems: list[str]
    # Where the host differs from its plan, or from the inventory.
    drift: list[str]


class _Rejected(TypedDict, total=False):
    # As in the view of it.
    rejected: dict[str, int]


class FleetGatewayReport(_Usage, _Rejected):
    # Served name -> host -> whether it passes the gateway's health check.
    models: dict[str, dict[str, bool]]
    problems: list[str]
    drift: list[str]


class StatusFile(TypedDict):
    format_version: int
    ok: bool
    hosts: dict[str, HostReport]
    fleet_gateways: dict[str, FleetGatewayReport]
    # Of all hosts and fleet gateways together.
    usage: list[TeamUsage]
    # Host -> what needs attention soon, and fails nothing yet.
    warnings: dict[str, list[str]]


class ServiceDescription(_Engine):
    """What a reader must know of a service to compare its figures with another's."""

    model: ModelName
    dtype: str
    weight_format: str
    speculation: str
    kv_bytes_per_token: int
    kv_precision: str
    cache_location: str
    hardware: str
    vllm_version: str
    planned_memory_bytes: int


class ReportedLoad(MeasuredLoad):
    # A condition's name -> its value in words.
    conditions: dict[str, str]


class _Predicted(TypedDict, total=False):
    # For the same levels, from what was known besides any benchmark.
    predicted: Speed


class BenchmarkedService(ServiceDescription, _Predicted):
    loads: list[ReportedLoad]


class BenchmarkFile(TypedDict):
    format_version: int
    latency_targets: LatencyTargets
    # Host -> service -> its figures.
    hosts: dict[str, dict[str, BenchmarkedService]]


class CapacityReport(TypedDict):
    capacity: CapacityRecord
    # The same in Markdown, for a runbook.
    page: str


class HostBenchmark(TypedDict, total=False):
    """What benchmark registers for one host. By its mode, it has services, capacities or calibrations."""

    services: dict[str, BenchmarkedService]
    capacities: dict[str, CapacityReport]
    calibrations: dict[str, Calibration]
    targets: LatencyTargets


class TuningRun(TypedDict):
    # The conditions under which the result holds, as a tuning file stores them.
    when: dict[str, object]
    settings: Settings
    gain: float
    trials: list[TrialResult]


class TuneFile(TypedDict):
    format_version: int
    # Host -> service -> its run.
    hosts: dict[str, dict[str, TuningRun]]


class HostTuning(TypedDict, total=False):
    """What tune registers for one host. One that failed has the runs that it had finished, if any."""

    runs: dict[str, TuningRun]
    # The tuning file that takes the results, and whether vllm_tuning_file names it.
    path: str
    in_use: bool


class CandidateFit(TypedDict):
    """A model on one host, with its best settings."""

    # Those besides vllm_model.
    variables: dict[str, str]
    engine: str
    dtype: str
    weight_format: str
    replicas: int
    # Of each replica.
    cores: int
    memory_bytes: int
    workload: str
    calls_tools: bool
    # Of a lone request.
    first_token_ms: float
    per_token_ms: float
    request_ms: float
    # The most that the host serves within the targets, and the wait at that load. 0 and None if it cannot meet them.
    requests_per_minute: float
    first_token_p95_ms: int | None
    uncertainty: float


class _Outcome(TypedDict, total=False):
    """One of the two."""

    fit: CandidateFit
    refusal: str


class Candidate(_Outcome):
    model: str


class Ranking(TypedDict):
    hosts: list[str]
    hardware: str
    # The best first.
    candidates: list[Candidate]


class CandidatesFile(TypedDict):
    """candidates.json."""

    format_version: int
    rankings: list[Ranking]


class SystemPackage(TypedDict):
    name: str
    version: str
    arch: str
    source: str


class System(TypedDict):
    """The operating system of a host or an image, as its os-release names it."""

    name: str
    version: str
    format: Literal["deb", "rpm"]
    packages: list[SystemPackage]


class FolderDifference(TypedDict):
    # The package's key in its folder, or "" if it concerns none that is there.
    package: str
    text: str


class AuditedFolder(TypedDict):
    """A runtime or an overlay, as it is now."""

    path: str
    # Where its Python and the operator's own installation really lie.
    links: dict[str, str]
    # The wheel or archive that it came from -> its SHA-256.
    release: dict[str, str]
    image_id: str | None
    image_is_replaced: bool
    # That of an image.
    system: System | None
    # As in Contents. The files are only the programs and modules of no package.
    packages: dict[str, Package]
    files: dict[str, str]
    differences: list[FolderDifference]


class AuditedModel(ModelName):
    license: str | None
    # Path -> the SHA-256 that it has now.
    files: dict[str, str]
    differences: list[str]


class AuditedInstallation(TypedDict):
    engine: str
    version: str
    kind: Kind
    image: str | None
    services: list[str]
    folders: list[AuditedFolder]
    # Those of our package that its replicas turn on.
    patches: list[str]
    # With draft models and adapters.
    models: list[AuditedModel]


class AuditedListener(Socket):
    # None unless it is one of our two.
    user: str | None
    # What the record has on that socket, such as a replica.
    name: str | None


class _GatewayKeys(TypedDict):
    tls: bool
    key_labels: list[str]
    revoked_keys: list[Revocation]


class AuditedGateway(_GatewayKeys):
    # What they are used for -> their PEM texts.
    certificates: dict[str, list[str]]
    recorded_certificate: CertificateFacts | None


class _Findings(TypedDict):
    listeners: list[AuditedListener]
    differences: list[str]
    # What a reviewer should know, and fails nothing.
    notes: list[str]


class HostAudit(_Findings):
    """What a machine reads of itself. Its installations and models have further differences of their own."""

    system: System
    installations: list[AuditedInstallation]
    gateways: dict[str, AuditedGateway]


class CertificateReport(TypedDict):
    use: str
    subject: str
    issuer: str
    names: list[str]
    # In ISO 8601.
    starts: str
    expires: str
    sha256: str


class GatewayAuditReport(_GatewayKeys):
    certificates: list[CertificateReport]


class HostAuditReport(_Findings):
    # The file of its operating system's bill of materials, and that of each service's.
    system: str
    services: dict[str, str]
    gateways: dict[str, GatewayAuditReport]


class AuditFile(TypedDict):
    format_version: int
    date: str
    ok: bool
    # A bill's file -> the hosts that it holds for.
    bills: dict[str, list[str]]
    hosts: dict[str, HostAuditReport]
    # Host -> why it was not audited.
    unread: dict[str, str]
