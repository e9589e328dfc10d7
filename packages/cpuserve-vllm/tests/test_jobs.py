"""The division of a product among more threads than this machine has cores, by counting their work."""

import heapq
import itertools
import subprocess
from pathlib import Path

import pytest

# It prints each part of each turn: the turn, its tokens, and its panels.
PRINTER = r"""
    #include <cstdio>
    #include "jobs.h"
    using namespace cpuserve;
    int main() {
      long width, group, tokens, outputs, threads, products;
      scanf("%ld %ld %ld %ld %ld %ld", &width, &group, &tokens, &outputs, &threads, &products);
      // Experts get from a half to one and a half times as many tokens.
      std::vector<int64_t> counts{tokens}, starts{0};
      for (long product = 1; product < products; ++product) counts.push_back(tokens * (2 + product % 5) / 4);
      for (long count : counts) starts.push_back(starts.back() + count);
      const Schedule schedule({width, group}, counts, outputs, threads);
      for (long turn = 0; turn < schedule.turns(); ++turn)
        schedule.run(turn, [&](long product, const Groups& all, Range groups, Range panels) {
          const long first = all[groups.first].first, end = all[groups.first + groups.count].first;
          printf("%ld %ld %ld %ld %ld\n", turn, starts[product] + first, starts[product] + end, panels.first,
                 panels.first + panels.count);
        });
    }
"""
# The outputs of a panel and the tokens of a group.
SHAPES = {"float16-avx2": (16, 6), "int8-avx2": (16, 4), "awq-avx2": (16, 2), "avx512": (32, 8)}
# The outputs and inputs of one layer's products; and its experts, and how many of them a token goes through.
LAYERS = {
    "llama-8b": ([(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)], 1, 1),
    "smollm2-1.7b": ([(6144, 2048), (2048, 2048), (16384, 2048), (2048, 8192)], 1, 1),
    "qwen3-30b": ([(1536, 2048), (2048, 768)], 128, 8),
    "gpt-oss-20b": ([(5760, 2880), (2880, 2880)], 32, 4),
}
pytestmark = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    program = tmp_path_factory.mktemp("jobs") / "printer"
    command = ["c++", "-O1", "-std=c++20", f"-I{Path(__file__).parents[1]}/csrc", "-o", program, "-xc++", "-"]
    subprocess.run(command, input=PRINTER, text=True, check=True)

    def parts(*numbers):
        printed = subprocess.check_output(program, input=" ".join(map(str, numbers)), text=True)
        rows = (map(int, line.split()) for line in printed.splitlines())
        return [(turn, range(first, end), range(left, right)) for turn, first, end, left, right in rows]

    return parts


def test_each_token_meets_each_panel_once(parts, shape):
    for tokens, panels, threads, products in itertools.product([0, 1, 15, 131, 700], [1, 43], [1, 31, 127], [1, 3]):
        found = parts(*shape, tokens, panels * shape[0] - 1, threads, products)
        rows = tokens + sum(tokens * (2 + product) // 4 for product in range(1, products))
        met = sorted(pair for _, *ranges in found for pair in itertools.product(*ranges))
        assert met == list(itertools.product(range(rows), range(panels))), (tokens, panels, threads)


@pytest.mark.parametrize(("layer", "experts", "chosen"), LAYERS.values(), ids=LAYERS)
def test_a_prompt_keeps_nine_tenths_of_the_threads_busy(parts, shape, layer, experts, chosen):
    for tokens, threads in itertools.product([256, 2048], [2, 31, 63, 127]):
        found = [
            (inputs, parts(*shape, tokens * chosen // experts, outputs, threads, experts)) for outputs, inputs in layer
        ]
        alone, together = (sum(inputs * makespan(one, count) for inputs, one in found) for count in (1, threads))
        assert alone / threads / together >= 0.9, (tokens, threads)


def makespan(parts, threads):
    """The work of the busiest thread, if the first that is free takes the next turn, as OpenMP has it."""
    work = [0] * threads
    for _, turn in itertools.groupby(parts, key=lambda part: part[0]):
        heapq.heapreplace(work, work[0] + sum(len(tokens) * len(panels) for _, tokens, panels in turn))
    return max(work)
