---
# On a connected machine:       ansible-playbook -i inventories/air-gapped cpuserve.llm.bundle
# Then, with the folder inside: ansible-playbook -i inventories/air-gapped cpuserve.llm.deploy
vllm:
  hosts:
    vault-1.example.com:
  vars:
    vllm_model: Qwen/Qwen3-4B-Instruct-2507
    vllm_install_source: bundle
    vllm_bundle: ~/vllm-bundle
    vllm_bundle_platforms: [rhel-9-x86_64]
