---
- name: Bring the bench down
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Bring its containers and its mirror down
      ansible.builtin.command:
        argv: [python, -m, lab, down, "{{ lookup('ansible.builtin.env', 'MOLECULE_SCENARIO_NAME') }}"]
      changed_when: true
