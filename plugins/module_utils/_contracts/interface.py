"""How to talk to a running engine. Code on hosts knows no engine, and learns all of this from the plan.

Every planned service carries a copy, which passes through Ansible's templating. So an interface is kept small,
and none of its text may look like the start of a Jinja expression, statement or comment.
"""

from __future__ import annotations

from typing import Literal, TypedDict

Api = Literal["chat", "completion", "embedding", "classify", "transcription"]
FORM_BOUNDARY = "cpuserve-form"


class _Upload(TypedDict, total=False):
    # In base64: a whole multipart form with FORM_BOUNDARY, which is sent in place of JSON. ``body`` adds fields to it.
    form: str


class Request(_Upload):
    path: str
    # Without the model's name, which the sender adds.
    body: dict[str, object]


class TextAnswer(TypedDict):
    """Where a reply holds generated text. A place is a dotted path into its JSON, such as choices.0.text."""

    kind: Literal["text"]
    # The first of these that is not empty is the answer.
    text_at: list[str]
    length_at: str
    ending_at: str
    # Any other ending means that the engine gave the request up.
    good_endings: list[str]


class NumbersAnswer(TypedDict):
    """Where a reply holds a list of numbers, such as an embedding."""

    kind: Literal["numbers"]
    numbers_at: str


class _LaterMetricNames(TypedDict, total=False):
    # How many steps the engine has computed.
    steps: str
    # Prompt tokens that came from the disk tier, and a histogram of how long each request waited for them.
    disk_hit_tokens: str
    disk_reload_seconds: str


class MetricNames(_LaterMetricNames):
    """What each figure is called on the engine's metrics page. A histogram is named without its _bucket.

    The name is empty where the engine has no such figure.
    """

    prompt_tokens: str
    generated_tokens: str
    finished_requests: str
    running: str
    waiting: str
    kv_used_share: str
    preemptions: str
    prefix_hit_tokens: str
    prefix_query_tokens: str
    first_token_seconds: str
    per_token_seconds: str
    prompt_lengths: str
    answer_lengths: str


class Series(TypedDict):
    """The samples of a metric that have these labels."""

    name: str
    labels: dict[str, str]


class LabelledMetrics(TypedDict):
    """Figures that are only a part of a metric."""

    ended_by_length: Series
    bad_requests: Series


class CacheGauges(TypedDict):
    """The metrics whose values give the size of the KV cache, which must equal the plan's."""

    kv_blocks: str
    block_size: str


class CacheReport(TypedDict):
    """The metric whose labels give that size."""

    metric: str
    kv_blocks_label: str
    block_size_label: str


class CachePage(TypedDict):
    """A page of JSON, and the places in it whose product is the cache's size in tokens."""

    page: str
    factors: list[str]


class _LaterHangTest(TypedDict, total=False):
    # Whether the request must name the model.
    names_model: bool


class HangTest(_LaterHangTest):
    """What the watchdog needs to tell a hung engine from a busy one."""

    # The cheapest request that makes the engine compute.
    request: Request
    # Parts of process names. The first that any process has marks those that compute.
    computing_processes: list[str]


class Cause(TypedDict):
    """A known reason for a failure, and the regular expression that finds it in a log."""

    pattern: str
    code: str
    # A sentence without its full stop.
    text: str


class SlowSign(TypedDict):
    """A log line after which the engine runs on, but more slowly."""

    pattern: str
    text: str


class LogPatterns(TypedDict):
    # Matches what the engine puts before each message, such as a process and a time.
    line_prefix: str
    # The first match wins, so causes come before their consequences.
    causes: list[Cause]
    slow_signs: list[SlowSign]


class SizedRequest(Request):
    """A request whose prompt is a list of token ids, so that its length is exact."""

    prompt_field: str
    # The field that sets the answer's length; None where nothing is generated.
    answer_length_field: str | None


class LoadGenerator(TypedDict):
    """How to put the engine under load. Arguments hold $placeholders, which _load/generator.py fills in."""

    # What messages call it.
    name: str
    # Python, run by the engine's own installation. For each line of its input, a JSON list of arguments, it sends
    # one load, writes a GeneratorReport to $report, and prints an empty line.
    program: str
    env: dict[str, str]
    api_key_variable: str
    arguments: list[str]
    # One of these two is added: for prompts that share one prefix or none, and for those that share several.
    one_prefix_arguments: list[str]
    many_prefix_arguments: list[str]
    # The replica's own arguments that start with one of these are passed on.
    inherited_arguments: list[str]
    sized_request: SizedRequest


class Interface(TypedDict):
    # Answers 200 once the engine is ready.
    health_path: str
    metrics_path: str
    # The paths that a gateway lets clients POST to.
    routes: list[str]
    # A real request, whose answer proves the engine.
    proof: Request
    answer: TextAnswer | NumbersAnswer
    metrics: MetricNames
    labelled_metrics: LabelledMetrics
    # None for an engine that does not report its cache.
    cache_report: CacheReport | CacheGauges | CachePage | None
    hang_test: HangTest
    logs: LogPatterns
    # None for a kind of service that cannot be benchmarked.
    load_generator: LoadGenerator | None
