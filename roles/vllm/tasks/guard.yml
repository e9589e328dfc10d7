---
# Returns once the hosts that __vllm_watch has as leaving are reserved, and every model can spare them.
- name: Reserve the hosts that are to leave
  cpuserve.llm._reservation:
    state: held
    seconds: "{{ __vllm_measured_seconds | default(omit) }}"
    # Nothing renews it while the operator's own tasks run.
    lease: "{{ vllm_start_timeout if __vllm_plan.hooks is defined else omit }}"
  register: __vllm_reserved
  when: inventory_hostname in __vllm_watch.leaving

- name: Ask what is healthy # noqa: run-once[task]
  cpuserve.llm._serving:
    leaving: "{{ __vllm_watch.leaving if item in __vllm_watch.gateways else {} }}"
    dismissed: "{{ __vllm_watch.dismissed[item] | default([]) }}"
  loop: "{{ (__vllm_watch.gateways + __vllm_watch.witnesses | list) | unique }}"
  delegate_to: "{{ item }}"
  run_once: true
  ignore_unreachable: true
  # Without this, run_once makes an unreachable host fatal all the same.
  ignore_errors: true
  failed_when: false
  register: __vllm_healthy

- name: Count whether every model keeps a healthy host # noqa: run-once[task]
  cpuserve.llm._guard:
    watch: "{{ __vllm_watch }}"
    answers: "{{ dict(__vllm_healthy.results | default([]) | map(attribute='item') | zip(__vllm_healthy.results | default([]))) }}"
    reserved: "{{ lookup('cpuserve.llm._results', '__vllm_reserved', hosts=__vllm_watch.leaving | list, keys=['other']) }}"
  run_once: true
  register: __vllm_verdict

- name: Stop, or wait for another run
  ansible.builtin.include_tasks: guard_again.yml
  when: not __vllm_verdict.may_go
