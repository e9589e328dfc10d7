---
# Ten models on four kinds of server, with no host:  ansible-playbook -i inventories/choosing cpuserve.llm.plan
vllm:
  hosts:
    xeon:
      vllm_host_facts: {cpu_model: Xeon 6972P, memory_bytes: 512GiB}
    epyc:
      vllm_host_facts: {cpu_model: EPYC 9555, memory_bytes: 384GiB}
    older:
      vllm_host_facts: {cpu_model: EPYC 7543, memory_bytes: 64GiB}
    graviton:
      vllm_host_facts: {cpu_model: c8g.16xlarge}
  vars:
    vllm_latency_targets: {first_token_ms: 3000, per_token_ms: 100}
    vllm_candidates:
      - ibm-granite/granite-4.0-350m
      - HuggingFaceTB/SmolLM3-3B
      - Qwen/Qwen3-4B-Instruct-2507
      - Qwen/Qwen3-8B
      - ibm-granite/granite-3.3-8b-instruct
      - Qwen/Qwen3-14B
      - openai/gpt-oss-20b
      - Qwen/Qwen3-30B-A3B-Instruct-2507
      - Qwen/Qwen3-Coder-30B-A3B-Instruct
      - Qwen/Qwen3-30B-A3B-GGUF:Q4_K_M
