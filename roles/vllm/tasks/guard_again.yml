---
- name: Ask measurements to give way # noqa: run-once[task]
  cpuserve.llm._reservation:
    state: wanted
  loop: "{{ [] if __vllm_measured_seconds is defined else __vllm_verdict.measured | intersect(groups['all']) }}"
  delegate_to: "{{ item }}"
  run_once: true
  ignore_unreachable: true
  # Without this, run_once makes an unreachable host fatal all the same.
  ignore_errors: true
  failed_when: false
  register: __vllm_asked

# Or two runs could each wait for the other.
- name: Give the hosts back meanwhile
  cpuserve.llm._reservation:
    state: released
    pause: "{{ __vllm_verdict.pause }}"
  when: inventory_hostname in __vllm_watch.leaving

- name: Go on only if every model can keep a healthy host
  ansible.builtin.fail:
    msg: "{{ __vllm_verdict.refusal }}"
  when: __vllm_verdict.refusal is not none

- name: Count again
  ansible.builtin.include_tasks: guard.yml
