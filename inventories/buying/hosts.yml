---
# How many servers do 200 people need? ansible-playbook -i inventories/buying cpuserve.llm.plan
# The prices are examples, for one hour.
vllm:
  hosts:
    xeon:
      vllm_host_facts: {cpu_model: Xeon 6972P, sockets: 2, memory_bytes: 1TiB}
      vllm_host_price: 3.00
    epyc:
      vllm_host_facts: {cpu_model: EPYC 9555, sockets: 1, memory_bytes: 384GiB}
      vllm_host_price: 1.10
    cloud:
      vllm_host_facts: {cpu_model: c8g.24xlarge}
      vllm_host_price: 3.80
  vars:
    vllm_model: HuggingFaceTB/SmolLM2-1.7B-Instruct
    vllm_workload: rag
    vllm_demand: {people: 200, requests_per_hour: 6}
    vllm_latency_targets: {first_token_ms: 5000, per_token_ms: 200}
