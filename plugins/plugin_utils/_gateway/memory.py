"""Plans a gateway's memory: how many connections it takes, and how many large requests it reads at once."""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils._base import paths
from ...module_utils._contracts.gateway import Listener
from .._base.refusal import Refusal
from .._base.units import GIB, MIB, format_size, round_up
from .._plan.machine import os_room
from .._settings.gateway import LARGEST_REQUEST_LIMIT

KIB = 1024
SMALL_BUFFER, REWRITE_ROOM = 32 * KIB, 2 * KIB
# HAProxy's own bookkeeping in a buffer, and the headers that it adds.
BUFFER_OVERHEAD = 6 * KIB
HEADER_ROOM = 64 * KIB
# A token is about four bytes of text, and JSON may spell one character in twelve.
BYTES_PER_TOKEN = 32
# A model that takes images or recordings gets the limit of this length: 25 MiB, as at OpenAI.
MEDIA_TOKENS = 25 * MIB // BYTES_PER_TOKEN
# Beside those that the models can serve or queue: idle clients, and those that are still sending.
SPARE_CONNECTIONS, FEWEST_CONNECTIONS, MOST_CONNECTIONS = 2560, 512, 100_000
FEWEST_PLACES = 2

# The rest were measured on HAProxy 2.6 and 3.0. tests/unit/gateway/test_memory.py holds HAProxy to them.
IDLE_PROCESS = 24 * MIB
# Beside one buffer. Most of it is OpenSSL's.
PER_CONNECTION = 64 * KIB
# A request that the reader holds is in HAProxy's buffer for the socket, in its parsed form, and in Lua.
BUFFERS_PER_PLACE = 3
# The reader's scratch buffers, which are as large as the others.
SCRATCH_BUFFERS = 2


@dataclass(frozen=True)
class MemoryPlan:
    size_limit: int
    buffer: int
    connections: int
    places: int

    @property
    def small_request(self) -> int:
        """Headers and body. Anything larger goes through the reader."""
        return self.buffer - BUFFER_OVERHEAD

    @property
    def reserve(self) -> int:
        """The connections that no source or key can take once it holds as many."""
        return self.connections // 8

    @property
    def reader_buffer(self) -> int:
        return self.size_limit + HEADER_ROOM

    @property
    def gateway_bytes(self) -> int:
        return IDLE_PROCESS + self.connections * (self.buffer + PER_CONNECTION)

    @property
    def reader_bytes(self) -> int:
        return IDLE_PROCESS + (SCRATCH_BUFFERS + BUFFERS_PER_PLACE * self.places) * self.reader_buffer

    @property
    def total(self) -> int:
        return self.gateway_bytes + self.reader_bytes


def memory_budget(name: str, listener: Listener, machine_memory: int | None, beside_engines: bool) -> int:
    """Beside engines, it comes out of the room that their plan leaves for the operating system."""
    memory = machine_memory or GIB
    if "memory" in listener:
        if listener["memory"] > memory:
            sizes = f"{format_size(listener['memory'])}, but the machine has {format_size(memory)}"
            raise Refusal("gateway_memory", f"vllm_gateway_memory is {sizes}. Lower it, or unset it.")
        return listener["memory"]
    share = os_room(memory) // (2 if name == paths.HOST_GATEWAY else 3) if beside_engines else memory * 3 // 4
    # What the kernel keeps for itself varies a little from boot to boot, which must not change the gateway.
    return share - share % (16 * MIB)


def plan_memory(budget: int, asked_limit: int | None, longest: int, demand: int, largest_page: int) -> MemoryPlan:
    """``demand`` is how many requests the models can serve or queue. A limit that was not asked for shrinks to fit."""
    buffer = max(SMALL_BUFFER, round_up(largest_page + BUFFER_OVERHEAD, KIB))

    def least(limit: int) -> int:
        return MemoryPlan(limit, buffer, FEWEST_CONNECTIONS, FEWEST_PLACES).total

    fitting = next((limit for limit in range(LARGEST_REQUEST_LIMIT, 0, -MIB) if least(limit) <= budget), 0)
    limit = asked_limit or max(MIB, min(fitting, round_up(longest * BYTES_PER_TOKEN, MIB)))
    if least(limit) > budget:
        lower = f"Set vllm_max_request_size to {fitting // MIB}MiB or less, or give" if fitting else "Give"
        raise Refusal(
            "gateway_memory",
            f"For requests of up to {format_size(limit)}, the gateway needs {format_size(least(limit))} of memory, and "
            f"its share is {format_size(budget)}. {lower} it more with vllm_gateway_memory.",
        )
    # Connections come first, but leave a quarter of what is over for further places.
    for_connections = (budget - least(limit)) * 3 // 4
    affordable = FEWEST_CONNECTIONS + for_connections // (buffer + PER_CONNECTION)
    connections = min(SPARE_CONNECTIONS + demand, affordable, MOST_CONNECTIONS)
    start = MemoryPlan(limit, buffer, connections, FEWEST_PLACES)
    further = (budget - start.total) // (BUFFERS_PER_PLACE * start.reader_buffer)
    return MemoryPlan(limit, buffer, connections, min(FEWEST_PLACES + further, connections // 4))
