---
# Each scenario runs on the bench of its name, in tests/lab/benches.py, which also writes its inventory.
# Each starts by destroying it, since after a stopped run Molecule would take it to be up already.
ansible:
  cfg:
    defaults:
      display_skipped_hosts: false
      # At the default, a waiting controller takes a tenth of a core from the hosts.
      internal_poll_interval: 0.01
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_PROJECT_DIRECTORY}/.build/benches/${MOLECULE_SCENARIO_NAME}/inventory.yml
        - --diff
  playbooks:
    create: ../_shared/create.yml
    converge: ../_shared/converge.yml
    destroy: ../_shared/destroy.yml
dependency:
  name: galaxy
  enabled: false
prerun: false
verifier:
  name: testinfra
  options:
    # The tests of a file build on each other, and some report figures.
    maxfail: "3"
    s: true
    durations: "5"
