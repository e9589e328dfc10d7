---
- name: Find what is due, and download it
  cpuserve.llm._maintenance:
    step: look
    variables: "{{ __vllm_maintenance }}"
    fleet: "{{ vllm_hosts | default('vllm') }}"
  register: __vllm_due
  # The next task stops every machine, and says why.
  ignore_unreachable: true
  ignore_errors: true

# Or a patch that keeps machines from booting would take one more with each run.
- name: Go on only if every machine is there and fit # noqa: run-once[task]
  ansible.builtin.fail:
    msg: >-
      No machine was taken out, because of {{ __vllm_unfit | join(', ') }}. Its error is above. Put that right, or leave
      it out with --limit '!{{ __vllm_unfit | join(',!') }}'.
  vars:
    __vllm_unfit: "{{ ansible_play_hosts_all | reject('in', __vllm_looks | map(attribute='key')) }}"
  when: __vllm_unfit | length > 0
  any_errors_fatal: true
  run_once: true

# A play's hosts are read before it has a host of its own, so they wait on localhost.
- name: Note the machines that no batch of hosts will take # noqa: run-once[task]
  ansible.builtin.set_fact:
    __vllm_other_machines: >-
      {{ __vllm_looks | selectattr('value.reasons') | rejectattr('value.is_deployed')
         | sort(attribute='value.turn') | map(attribute='key') }}
  delegate_to: localhost
  delegate_facts: true
  run_once: true
