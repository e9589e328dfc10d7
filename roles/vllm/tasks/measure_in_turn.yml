---
- name: Measure the chosen hosts, one at a time
  ansible.builtin.include_tasks: measure_host.yml
  loop: "{{ lookup('cpuserve.llm._results', '__vllm_measurement', hosts=ansible_play_hosts, keys=['seconds']) | list }}"
  loop_control:
    loop_var: __vllm_turn
  when: inventory_hostname == __vllm_turn
