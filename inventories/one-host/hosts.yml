---
# ansible-playbook -i inventories/one-host cpuserve.llm.deploy
# The service answers on 127.0.0.1:8000 of that host.
vllm:
  hosts:
    llm-1.example.com:
  vars:
    vllm_model: Qwen/Qwen3-4B-Instruct-2507
    vllm_workload: chat
