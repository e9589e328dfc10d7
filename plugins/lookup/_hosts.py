"""Checks a play's pattern. Left to itself, Ansible skips a play that matches no host, and reports success."""

from __future__ import annotations

from collections.abc import Mapping

from ansible import context
from ansible.errors import AnsibleError
from ansible.plugins.loader import lookup_loader
from ansible.plugins.lookup import LookupBase

DOCUMENTATION = r"""
name: _hosts
short_description: Return a pattern of hosts, or fail if it matches none
description: [Private to the collection's playbooks. It may change in any release.]
author: [The cpuserve.llm maintainers]
options:
  _terms: {description: The pattern., required: true}
"""


class LookupModule(LookupBase):
    def run(self, terms: list[object], variables: Mapping[str, object], **_options: object) -> list[object]:
        names = lookup_loader.get("ansible.builtin.inventory_hostnames", loader=self._loader, templar=self._templar)
        # A syntax check needs no inventory, and the controller itself is in none.
        if not (context.CLIARGS.get("syntax") or terms == ["localhost"] or names.run(terms, variables)):
            raise AnsibleError(
                f"No host in the inventory matches {terms[0]}, so nothing was done. Name the inventory with -i, and "
                "put the hosts in the group vllm, or name others with -e vllm_hosts=PATTERN."
            )
        return terms
