import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base.diagnosis import diagnose
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.vllm.interface_logs import log_patterns

WORKER = "(Worker pid=7) ERROR 01-02 03:04:05 [executor.py:9] "
AFTERMATH = "(APIServer pid=5) RuntimeError: Engine core initialization failed."


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("unit.service: Failed with result 'oom-kill'.", "out_of_memory"),
        ("unit.service: Main process exited, code=dumped, status=4/ILL", "illegal_instruction"),
        (f"{WORKER}huggingface_hub.errors.GatedRepoError: 401", "gated_model"),
        (
            f"{WORKER}ValueError: Available memory on node 0 is less than requested memory for kv (4 GiB).",
            "memory_in_use",
        ),
        ("Worker proc VllmWorker-0 died unexpectedly (exit code: -9)", "killed"),
        ("OSError: [Errno 98] Address already in use", "port_in_use"),
    ],
)
def test_known_causes(line, code):
    assert diagnose([line, AFTERMATH], log_patterns())[0] == code


def test_an_unknown_cause_is_the_first_error_and_not_its_aftermath():
    journal = [f"{WORKER}Traceback (most recent call last):", f"{WORKER}KeyError: 'lm_head'.", AFTERMATH]
    assert diagnose(journal, log_patterns()) == ("unknown", "KeyError: 'lm_head'")


def test_an_error_is_found_behind_the_rank_that_pytorch_puts_before_a_traceback():
    assert diagnose(["[rank0]: KeyError: 'lm_head'", AFTERMATH], log_patterns()) == ("unknown", "KeyError: 'lm_head'")
