import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._install import model_sharing
from ansible_collections.cpuserve.llm.plugins.module_utils._service import configs


def names(folder):
    return {path.name for path in folder.iterdir()}


def deploy_with(host, checksum_digit):
    """Each checksum is another installation of vLLM, with a compile cache of its own."""
    config = host.deploy(release_sha256=checksum_digit * 64)
    return config, configs.record_of(config)["uses"]["default"]


def test_what_rollback_needs_stays_and_what_is_older_goes(host):
    (oldest, its_uses), *kept = (deploy_with(host, digit) for digit in "abc")
    assert names(paths.CONFIGS) - set(configs.unpruned()) == {oldest}
    needed = {uses[part] for _config, uses in kept for part in ("runtime", "overlay")}
    assert names(paths.RUNTIMES) == {*needed, its_uses["overlay"]}
    assert names(paths.CACHES) == {uses["cache"] for _config, uses in kept}


def test_only_models_that_we_downloaded_are_deleted(host):
    model_sharing.list_as_fetched(paths.MODELS / f"lab--unused@{'a' * 40}", ["config.json"])
    (paths.MODELS / "the-operators-own").mkdir()
    host.deploy()
    assert names(paths.MODELS) == {"the-operators-own"}


def test_a_failed_change_deletes_nothing(host):
    for digit in "ab":
        deploy_with(host, digit)
    before = names(paths.RUNTIMES)
    config = host.stage(release_sha256="c" * 64, max_model_len=1024)
    host.flaws["--max-model-len=1024"] = "dies"
    with pytest.raises(OperatorError):
        host.activate(config)
    assert before < names(paths.RUNTIMES)
