"""Serving speeds that others have published, and a fit of the speed model's constants to them.

T: struggling-student/llm-backend-analysis on GitHub, vLLM 0.30.
R: Rackspace's genestack blog of 17 December 2025, vLLM 0.11, with and without zentorch. Its VM has 24 vCPUs, which
   are taken as cores.
L: the LMSYS blog of 14 July 2025. It ran SGLang, with three ranks on each socket, where we plan one.
"""

import math
import statistics
from typing import NamedTuple
from unittest import mock

from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.registry import find_engine
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.speed import kernels
from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan.speed.predictor import Predictor
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.host import Host
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.model import Model
from lab import shapes
from support import planning

INT8 = {"num_bits": 8, "type": "int", "symmetric": True}
W8A8 = {
    "quant_method": "compressed-tensors",
    "format": "int-quantized",
    "config_groups": {"all": {"targets": ["Linear"], "weights": INT8, "input_activations": INT8 | {"dynamic": True}}},
}
MODELS = {
    "Llama 1B": shapes.ONE_B,
    "Llama 3B": shapes.THREE_B,
    "Llama 8B": shapes.EIGHT_B,
    "Llama 70B W8A8": shapes.SEVENTY_B | {"quantization_config": W8A8},
    "Qwen3 0.6B": shapes.llama(1024, 28, 16, 8, 3072, 151936, head_dim=128, tie_word_embeddings=True),
    "Qwen3 8B": shapes.llama(4096, 36, 32, 8, 12288, 151936),
}
HOSTS = {
    "T HBM": {"cpu_model": "Xeon Max 9480"},
    "T DDR5": {"cpu_model": "Xeon Max 9480", "memory_bandwidth": "307GB/s"},
    "R": {"cpu_model": "EPYC 9454", "physical_cores": 24},
    "R zentorch": {"cpu_model": "EPYC 9454", "physical_cores": 24},
    "L 1": {"cpu_model": "Xeon 6980P", "memory_bandwidth": "845GB/s"},
    "L 2": {"cpu_model": "Xeon 6980P", "sockets": 2, "memory_bandwidth": "1690GB/s"},
}
FIGURES = ("tokens_per_second", "first_token_ms", "per_token_ms")


class Result(NamedTuple):
    host: str
    model: str
    prompt: int
    answer: int
    requests: int
    tokens_per_second: float | None
    first_token_ms: float | None
    per_token_ms: float | None


RESULTS = [
    Result("T HBM", "Llama 8B", 512, 512, 1, 18.7, 420, 52.8),
    Result("T HBM", "Llama 8B", 512, 512, 128, 428, None, 284),
    Result("T HBM", "Llama 8B", 4096, 128, 1, 12.8, 3185, 53.4),
    Result("T HBM", "Llama 8B", 4096, 128, 64, 35.6, None, 1636),
    Result("T HBM", "Llama 1B", 512, 512, 1, 82.7, 65, 12.0),
    Result("T HBM", "Llama 1B", 512, 512, 256, 2542, None, 92),
    Result("T DDR5", "Llama 8B", 128, 512, 1, 14.0, None, None),
    Result("T DDR5", "Llama 8B", 128, 512, 16, 199, None, None),
    Result("T DDR5", "Llama 8B", 128, 512, 64, 537, None, None),
    Result("T HBM", "Llama 8B", 128, 512, 64, 711, None, None),
    Result("R", "Qwen3 0.6B", 128, 128, 4, 121.2, 247, 29.7),
    Result("R", "Llama 1B", 128, 128, 4, 93.9, 385, 38.5),
    Result("R", "Llama 3B", 128, 128, 4, 43.6, 934, 83.5),
    Result("R", "Qwen3 8B", 128, 128, 4, 20.7, 2156, 176.4),
    Result("R zentorch", "Llama 3B", 128, 128, 4, 71.9, 935, 47.8),
    Result("R zentorch", "Qwen3 8B", 128, 128, 4, 39.8, 1724, 86.4),
    Result("L 1", "Llama 3B", 1024, 1024, 1, None, 268, 17.0),
    Result("L 2", "Llama 70B W8A8", 1024, 1024, 1, None, 2638, 76.5),
]


class Case:
    def __init__(self, result):
        facts, model = HOSTS[result.host] | {"memory_bytes": "1TiB"}, planning.model(MODELS[result.model])
        workloads = {"published": {"isl": result.prompt, "osl": result.answer}}
        service = planning.service(facts, model, workload="published", custom_workloads=workloads, goal="latency")
        self.result, self._planned = result, (find_engine(), service, Model(**model), Host(**facts))

    def ratios(self, constants):
        """Predicted over published, by figure; and the stated range."""
        with mock.patch.object(kernels, "FITTED", constants):
            predictor = Predictor(*self._planned)
        level, published = predictor.level(self.result.requests), self.result._asdict()
        return {name: level[name] / published[name] for name in FIGURES if published[name]}, predictor.uncertainty


def fit(cases):
    """Least squares of the logarithms, one constant at a time, from round numbers that owe nothing to the results."""

    def misfit(constants):
        errors = (map(math.log, case.ratios(constants)[0].values()) for case in cases)
        return sum(statistics.fmean(error**2 for error in own) for own in errors)

    best = kernels.Fitted(core_draw=0.5, shared_draw=0.5, vector_share=0.5, tile_share=0.5, layer_seconds=0.001)
    least, step = misfit(best), 2.0
    while step > 1.01:
        before = least
        for name in best._fields:
            for factor in (step, 1 / step):
                tried = best._replace(**{name: min(1, getattr(best, name) * factor)})
                if (found := misfit(tried)) < least:
                    best, least = tried, found
        step = step if least < before else math.sqrt(step)
    return best


def left_out_in_turn(cases):
    return [case.ratios(fit([other for other in cases if other is not case])) for case in cases]


def summary(verdicts):
    """The median error, and the share of the figures that lie within their stated range."""
    pairs = [(ratio, doubt) for ratios, doubt in verdicts for ratio in ratios.values()]
    within = statistics.fmean(1 / doubt <= ratio <= doubt for ratio, doubt in pairs)
    return statistics.median(abs(ratio - 1) for ratio, _doubt in pairs), within
