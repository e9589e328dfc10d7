---
# Run site.yml, beside this file: ansible-playbook -i hosts.yml site.yml
vllm:
  hosts:
    llm-1:
    llm-2:
  vars:
    vllm_model: HuggingFaceTB/SmolLM2-360M-Instruct
    vllm_bind_address: 0.0.0.0
    vllm_api_keys:
      support-bot: "{{ lookup('ansible.builtin.env', 'SUPPORT_BOT_KEY') }}"
vllm_gateway:
  hosts:
    edge-1:
  vars:
    vllm_bind_address: 0.0.0.0
    vllm_api_keys:
      support-bot: "{{ lookup('ansible.builtin.env', 'SUPPORT_BOT_KEY') }}"
