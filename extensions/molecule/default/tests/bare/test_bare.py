"""Before anything is installed."""

import json

import pytest

from lab import shapes


@pytest.fixture(autouse=True)
def _leaves_the_host_untouched(ops):
    ops.host("host").check_output("mkdir -p /srv/huge && echo %s > /srv/huge/config.json", json.dumps(shapes.SEVENTY_B))
    before = ops.footprint("host")
    yield
    assert ops.footprint("host") == before


def test_check_mode_shows_what_would_be_written(ops):
    run = ops.play("deploy", "--check", "--diff")
    assert run.changed["host"] >= 7
    for line in ('+    "--block-size=128"', "+VLLM_CPU_KVCACHE_SPACE=1", "+    bind 127.0.0.1:18000"):
        assert line in run.output


def test_plan_needs_no_root(ops):
    run = ops.play("plan", "-vvv")
    assert "sudo" not in run.output
    planned = json.loads((ops.bench.folder / "plan.json").read_text())["hosts"]["host"]
    assert (planned["change"], planned["facts"]["memory_bytes"]) == ("new", 10 << 30)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        (
            {"vllm_model": "/srv/huge"},
            r"host +refused: /srv/huge does not fit: weights 13[13] GiB .* the host has 10 GiB",
        ),
        (
            {"vllm_model": "HuggingFaceTB/no-such-model"},
            "host +refused: The model HuggingFaceTB/no-such-model was not found",
        ),
        ({"vllm_block_size": 100}, "host +refused: The block size 100, from vllm_block_size, is not a multiple of 32"),
        ({"vllm_port": 22202}, "host +refused: Another process listens on port 22202"),
    ],
    ids=["too large", "unknown model", "block size", "port"],
)
def test_refusals(ops, variables, words):
    ops.fail(words, "deploy", **variables)
