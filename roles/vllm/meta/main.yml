---
galaxy_info:
  author: The cpuserve.llm maintainers
  description: Tuned vLLM under systemd on a CPU host.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: Debian
      versions: [bookworm, trixie]
    - name: Ubuntu
      versions: [jammy, noble]
    - name: EL
      versions: ["9", "10"]
dependencies: []
