"""Hands an action the results that other hosts registered, as an argument that its task names."""

from __future__ import annotations

from collections.abc import Mapping

from ansible.plugins.lookup import LookupBase

from ..plugin_utils._base.controller import native

DOCUMENTATION = r"""
name: _results
short_description: Map each host to one of its registered results
description: [Private to the collection's roles. It may change in any release.]
author: [The cpuserve.llm maintainers]
options:
  _terms: {description: The registered variable's name., required: true}
  hosts: {description: Those where the task did not run are left out., type: list, elements: str, required: true}
  keys: {description: The parts of each result to keep. The default is all., type: list, elements: str, default: []}
"""


class LookupModule(LookupBase):
    def run(
        self, terms: list[str], variables: Mapping[str, Mapping[str, Mapping[str, object]]], **options: object
    ) -> list[object]:
        self.set_options(direct=options)
        (name,), keys = terms, self.get_option("keys")
        results = ((host, variables["hostvars"][host].get(name)) for host in self.get_option("hosts"))
        ran = ((host, result) for host, result in results if isinstance(result, Mapping) and not result.get("skipped"))
        return [native({host: {key: result[key] for key in keys or result if key in result} for host, result in ran})]
