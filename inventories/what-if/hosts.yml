---
# Machines that need not exist: ansible-playbook -i inventories/what-if cpuserve.llm.plan
vllm:
  hosts:
    edge:
      vllm_host_facts: {arch: x86_64, isa: avx2, physical_cores: 8, memory_bytes: 15GiB}
    genoa:
      vllm_host_facts: {arch: x86_64, isa: avx512, native_bf16: true, physical_cores: 32, memory_bytes: 62GiB}
    graviton:
      vllm_host_facts: {arch: aarch64, isa: sve, native_bf16: true, physical_cores: 64, memory_bytes: 124GiB}
  vars:
    vllm_model: HuggingFaceTB/SmolLM2-360M-Instruct
    vllm_workload: summarization
