"""The time that one replica takes over a number of requests that arrive together."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..engine import Kernels
from .rates import Rates
from .work import Prompt, Work


class Times(NamedTuple):
    """Of the median request, in seconds."""

    first_token: float
    whole: float


class ReplicaModel(NamedTuple):
    work: Work
    prompt: Prompt
    kernels: Kernels
    # Of its slowest rank, for which the others wait.
    rates: Rates
    parallel: int
    # The most tokens that the engine computes in one step.
    step_tokens: int

    def times(self, requests: int) -> Times:
        tokens, reading = requests * self.prompt.new_tokens, self._prompts(requests)
        if not self.prompt.answer_tokens:
            return Times(reading, reading)
        # A prompt waits for the step that is running, and is then computed with those that fit beside it. The first to
        # arrive has a step to itself, and that is the one which the median request waits for, unless many follow.
        own, step = self.prompt.new_tokens, self.step_tokens
        running = own if tokens <= 2 * (own + step) else max(own, step)
        # Where prompts need more steps than answers do, the surplus queues.
        ahead = max(running + step, tokens - self.prompt.answer_tokens * step)
        whole = reading + (self.prompt.answer_tokens - 1) * self._answer_step(requests)
        return Times(reading * min(1, ahead / tokens), whole)

    def _prompts(self, requests: int) -> float:
        work, tokens = self.work, requests * self.prompt.new_tokens
        steps = math.ceil(tokens / self.step_tokens)
        attention = requests * work.prompt_attention / self.rates.attention / self.parallel
        ends = self._head(requests) + requests * self.rates.overheads.request
        return steps * self._layers(tokens / steps) + attention + ends

    def _answer_step(self, requests: int) -> float:
        work, rates = self.work, self.rates
        attention = (work.cache_bytes / rates.cache_bandwidth + work.answer_attention / rates.attention) / self.parallel
        return self._layers(requests) + self._head(requests) + requests * (attention + rates.overheads.request)

    def _layers(self, tokens: float) -> float:
        """One step through all layers, without attention."""
        work, kernels, overheads = self.work, self.kernels, self.rates.overheads
        touched = work.expert_weights * (1 - (1 - work.routed_share) ** tokens)
        used = work.dense_weights + work.expert_weights * work.routed_share
        read = work.dense_weights * work.weight_bytes.dense + touched * work.weight_bytes.experts
        products = self._product(read, 2 * used * tokens)
        exchange = tokens * work.exchanged_bytes / kernels.exchange_bytes_per_second if self.parallel > 1 else 0
        others = tokens * work.elements / self.rates.elements / self.parallel
        return products + others + exchange + overheads.step + work.layers * overheads.layer

    def _head(self, requests: int) -> float:
        weights = self.work.head_weights
        return self._product(weights * self.work.weight_bytes.head, 2 * weights * requests)

    def _product(self, read: float, operations: float) -> float:
        power = self.rates.overlap
        both = (read / self.rates.bandwidth) ** power + (operations / self.rates.operations) ** power
        return float(both ** (1 / power)) / self.parallel
