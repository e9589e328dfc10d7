#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later

from __future__ import annotations

DOCUMENTATION = r"""
module: host_facts
short_description: Read the CPUs, memory and NUMA nodes that a service may use
version_added: 0.1.0
description:
  - Reads C(/proc) and C(/sys), changes nothing, and needs no root. What cannot be read is null.
  - Where PID 1 is systemd, the cgroup limits are those of a system service, not of the login.
options:
  root:
    description: A folder that holds C(proc/) and C(sys/), such as a snapshot or a sosreport.
    type: path
    default: /
author: [The cpuserve.llm maintainers]
"""

EXAMPLES = r"""
- name: Read this host
  cpuserve.llm.host_facts:
"""

RETURN = r"""
ansible_facts:
  description: The fact C(cpuserve_host).
  returned: success
  type: dict
  contains:
    cpuserve_host:
      description: The host as M(cpuserve.llm.plan) takes it.
      type: dict
      contains:
        arch: {description: "The architecture, such as V(x86_64).", type: str}
        isa:
          description: The best vector instructions that vLLM can use.
          type: str
          choices: [amx, avx512, avx2, sve, neon, rvv, vsx, vxe, none]
        native_bf16: {description: Whether the CPU computes bfloat16 in hardware., type: bool}
        logical_cpus: {description: "CPUs that are online, allowed and not isolated.", type: int}
        physical_cores: {description: The cores that those CPUs form., type: int}
        memory_bytes: {description: "Total memory, less huge pages, within cgroup limits.", type: int}
        numa_nodes:
          description: Each has C(id), C(memory_bytes), and C(cores), a list of CPU ids for each physical core.
          type: list
          elements: dict
        cpu_quota: {description: "The tightest CPU quota, in CPUs.", type: float}
        isolated_cpus: {description: CPUs that the kernel keeps out of scheduling., type: list, elements: int}
        efficiency_cpus: {description: The slow CPUs of a hybrid processor., type: list, elements: int}
        huge_pages_bytes: {description: Memory reserved as huge pages., type: int}
        measured_speed: {description: "Its calibrations and benchmarks, if it has any.", type: dict}
        total_memory_bytes: {description: The kernel's C(MemTotal)., type: int}
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._base.outcome import finish, outcome
from ..module_utils._host.facts import read_host


def main() -> None:
    module = AnsibleModule({"root": {"type": "path", "default": "/"}}, supports_check_mode=True)
    finish(module, outcome(lambda: {"ansible_facts": {"cpuserve_host": read_host(module.params["root"])}}))


if __name__ == "__main__":
    main()
