---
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

- name: Go on only if every model keeps a healthy host # noqa: run-once[task]
  cpuserve.llm._guard:
    watch: "{{ __vllm_watch }}"
    answers: "{{ dict(__vllm_healthy.results | default([]) | map(attribute='item') | zip(__vllm_healthy.results | default([]))) }}"
  run_once: true
