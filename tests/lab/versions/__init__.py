"""Reads each vLLM version's table of facts out of its source archive."""

from lab.sources import source_tree
from lab.versions.install import install_facts


def read_table(version):
    tree = source_tree(version)
    return {"version": version, "install": install_facts(tree)}
