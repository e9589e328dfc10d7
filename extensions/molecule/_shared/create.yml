---
- name: Bring the bench up
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Bring its containers and its mirror up
      ansible.builtin.command:
        argv: [python, -m, lab, up, "{{ lookup('ansible.builtin.env', 'MOLECULE_SCENARIO_NAME') }}"]
      changed_when: true
