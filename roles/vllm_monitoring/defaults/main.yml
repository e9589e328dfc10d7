---
vllm_monitoring_dir: null
vllm_monitoring_host: localhost
