from ansible_collections.cpuserve.llm.plugins.module_utils._base import paths
from ansible_collections.cpuserve.llm.plugins.module_utils._install import damage


def test_a_damaged_file_is_remembered_until_it_is_replaced_and_the_engines_have_restarted(host):
    config, weights, download = host.deploy(), host.root / "weights", host.root / "download"
    weights.write_text("bad")
    damage.mark([weights])
    host.activate(config, restart=True)
    assert damage.is_damaged(weights)
    download.write_text("new")
    download.rename(weights)
    assert damage.marked_files() == {str(weights): True}
    host.activate(config, restart=True)
    assert not paths.DAMAGED.exists()
