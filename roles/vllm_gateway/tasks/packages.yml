---
# Installs __vllm_gateway_packages, and prepares the host of __vllm_gateway_survey for any gateway of ours.
# Most runs find all of that done, and then skip this one task in place of many.
- name: Install packages, and prepare the host for a gateway
  ansible.builtin.include_tasks: prepare.yml
  when: >-
    __vllm_gateway_packages | length > 0
    or 'cpuserve-gateway' not in __vllm_gateway_survey.users
    or (__vllm_gateway_survey.selinux
        and __vllm_gateway_survey.selinux_checksum != __vllm_gateway_selinux_module | hash('sha256'))
    or (__vllm_gateway_survey.platform.family == 'debian'
        and __vllm_gateway_survey.needrestart_rule != __vllm_gateway_needrestart_rule)
