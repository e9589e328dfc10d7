"""A plugin of SGLang's, for its plain PyTorch path on a CPU. Managed by cpuserve.llm."""

from __future__ import annotations

import multiprocessing
from typing import Any

import torch
from cpuserve_guard import Guard, replaying, whole_body
from cpuserve_meter import Tally, page

# Spreads the seeds of neighbouring positions far apart.
STRIDE = 0x9E3779B97F4A7C15
SERVER = "sglang.srt.entrypoints.http_server"


def seeded_sample(logprobs: torch.Tensor, seed: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """SGLang's own needs a kernel that its wheel lacks on a CPU, so one request with a seed would end the server."""
    starts = ((first + STRIDE * position) % (1 << 64) for first, position in zip(seed.tolist(), positions.tolist()))
    generators = (torch.Generator().manual_seed(start ^ (start >> 32)) for start in starts)
    rows = zip(logprobs.float().softmax(dim=1), generators)
    return torch.stack([torch.multinomial(row, 1, generator=generator) for row, generator in rows])


def undivided(free: int) -> int:
    """SGLang divides the host's free memory among its NUMA nodes, and would shrink the pool of a later replica."""
    from sglang.srt.utils.device import get_cpu_ids_by_node

    return free * (len(get_cpu_ids_by_node()) or 1)


class Counting:
    """ASGI middleware that counts tokens by team. It stands behind the guard, so each body is valid and whole."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope.get("headers", ())}
        is_counted = scope.get("method") == "POST" and "x-cpuserve-team" in headers
        if not (is_counted or scope.get("path") == "/metrics"):
            await self._app(scope, receive, send)
            return
        tally = Tally(headers)
        if is_counted:
            receive = replaying(tally.asking_for_usage(scope["path"], await whole_body(receive)), receive)

        async def counting(message: Any) -> None:
            if "status" in message:
                kept = [pair for pair in message["headers"] if pair[0].lower() != b"content-length"]
                message = message | {"headers": kept}
                tally.status, tally.streams = message["status"], any(b"event-stream" in pair[1] for pair in kept)
            else:
                ours = b"" if is_counted or message.get("more_body") else page()
                message = message | {"body": tally.passed_on(message.get("body", b"")) + ours}
            await send(message)

        # Our lines could not be added to a compressed page of metrics.
        scope["headers"] = [pair for pair in scope["headers"] if pair[0] not in (b"accept", b"accept-encoding")]
        try:
            await self._app(scope, receive, counting)
        finally:
            if is_counted:
                tally.finish()


def add_the_guard(*_args: object, **_options: object) -> None:
    from sglang.srt.entrypoints.http_server import app

    app.add_middleware(Counting)
    app.add_middleware(Guard)


def register() -> None:
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    HookRegistry.register("sglang.srt.layers.sampler.multinomial_with_seed", seeded_sample, HookType.REPLACE)
    HookRegistry.register("sglang.srt.utils.device.get_free_cpu_memory", undivided, HookType.AFTER)
    # Only the server's own process has a use for those modules.
    if not multiprocessing.parent_process():
        HookRegistry.register(f"{SERVER}._setup_and_run_http_server", add_the_guard, HookType.BEFORE)
