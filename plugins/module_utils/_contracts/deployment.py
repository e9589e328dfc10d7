"""What planning a host comes to. Every later task of a run works from this, and plan.json holds its public part."""

from __future__ import annotations

from typing import TypedDict

from .gateway import Listener, Member, Revocations, Serving
from .host import HostFacts
from .install import Installation, Trial
from .model import File, ModelName
from .plan import Plan
from .record import LastChange, Probe, Record, States
from .survey import Failure

PLAN_FILE_FORMAT_VERSION = 1


class Difference(TypedDict, total=False):
    """An entry for --diff."""

    before_header: str
    after_header: str
    before: str
    after: str
    prepared: str


class Configuration(TypedDict):
    id: str
    record: Record
    # Without the secrets, and of the planned ``services`` alone: the host carries over those that are kept.
    files: dict[str, str]
    services: list[str]


class Download(TypedDict):
    model: ModelName
    folder: str
    files: list[File]
    # The controller's folder, where it comes from a bundle.
    bundled_in: str | None


class Staging(TypedDict):
    """Only what is missing, so that a run with nothing to do makes no round trips for it."""

    packages: list[str]
    user: bool
    installations: list[Installation]
    models: list[Download]
    trials: list[Trial]
    configuration: Configuration
    # Whether anything besides the packages is missing.
    due: bool


class Hooks(TypedDict):
    """The operator's task files, for a host whose replicas restart."""

    before: str | None
    after: str | None


class Cover(TypedDict):
    """What becomes of a service's requests while its last replica restarts."""

    # Service -> the configuration from which a temporary replica serves them.
    overlaps: dict[str, str]
    # The services whose requests the gateway holds, where no replica serves them.
    holds: list[str]


class NewestChange(TypedDict):
    stamp: str | None
    # For each host that it reached, the variables that it altered, with digests of their new values.
    edits: list[dict[str, str]]


class FleetHistory(TypedDict):
    # Hub model -> the revision that most hosts serve; and an image's tag -> its digest there.
    revisions: dict[str, str]
    newest_change: NewestChange
    # For a rollback: the names of the changes in any host's history.
    changes: list[str]
    # The authorities that fleet gateways trust now, or are to trust, as PEM text.
    authorities: list[str]
    # The keys that any host's gateway has lost.
    revoked: Revocations
    # As in a survey, and as most hosts have them.
    checksums: dict[str, str]


class Outcome(TypedDict):
    """What a run has made of a host, for the fleet gateways."""

    # None once it has been removed.
    member: Member | None
    # The served names that the operator has asked it to stop serving.
    gives_up: list[str]
    # Its address with the port that it had, and with the one that it gets. They tell a renamed host from a new one.
    places: list[str]


class CaseChoice(TypedDict):
    """A service's file of cases, on the controller."""

    path: str
    allow_regression: bool


class _Planned(TypedDict):
    # One word for the fleet's table, such as new, restart or none.
    change: str


class HostPlan(_Planned, total=False):
    facts: HostFacts
    # Where a fleet gateway reaches it.
    address: str
    max_unavailable: str
    notes: list[str]

    # A host that cannot be planned has one of these; and one that is to be emptied has ``absent``.
    refusal: Failure
    problem: str
    absent: bool

    plan: Plan | None
    listener: Listener
    stage: Staging

    # The rest describes its activation.
    config: str | None
    planned_from: str | None
    states: States
    probes: dict[str, list[Probe]]
    cases: dict[str, CaseChoice]
    restart: bool
    instance_changes: dict[str, str]
    differences: list[Difference]
    keeps_gateway: bool
    hooks: Hooks
    # Only for a host that the playbook maintain takes out.
    maintains: bool
    last_change: LastChange | None
    # What it changes, in words for the host's history.
    summary: str
    # The services whose last replica restarts -> the configuration of a temporary replica that fits, or why none does.
    overlaps: dict[str, str]
    cannot_overlap: dict[str, str]

    # And these, what the activation means for the fleet.
    serving: Serving
    # The served names that the host will be without, for a while or for good.
    interrupts: list[str]
    gives_up: list[str]
    outcome: Outcome
    allow_downtime: bool
    # Whether its embedding models may differ from those of hosts outside the run.
    may_mix_vectors: bool
    deployed_port: int | None
    # Whether a fleet gateway's way to it changes, as with a new port.
    moves: bool
    # A digest of an authority's PEM text -> why it does not vouch for the host's certificate.
    distrusted_by: dict[str, str]


class Leaver(TypedDict):
    # None stands for all that it serves.
    names: list[str] | None
    # Those that it is to serve again afterwards.
    returns_with: list[str]
    # What a fleet gateway calls it, where the inventory has renamed it.
    former_name: str | None


class Watch(TypedDict):
    """What must be looked at before one batch of a rollout, and done after it."""

    leaving: dict[str, Leaver]
    # The fleet gateways to ask what is healthy.
    gateways: list[str]
    # For each, the hosts that the operator has said are gone, and that it has yet to take out.
    dismissed: dict[str, list[str]]
    # For hosts behind none: a few that serve the same models -> the names that each is taken to have if it is silent.
    witnesses: dict[str, list[str]]
    # A fleet gateway -> the hosts of this batch whose routes it must update at once.
    reroute: dict[str, list[str]]


class GatewayIntent(TypedDict):
    """Of a fleet gateway that the run goes on to set up."""

    ca: str | None
    hosts: str
    removed_hosts: list[str]
