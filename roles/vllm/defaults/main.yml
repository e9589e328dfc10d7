---
# meta/argument_specs.yml describes each of these. Null leaves the choice to the planner.

# The model
vllm_model: null
vllm_model_revision: null
vllm_hf_token: null
vllm_served_names: []
vllm_adapters: {}
vllm_engine: vllm

# The traffic
vllm_workload: chat
vllm_workloads_file: null
vllm_custom_workloads: {}
vllm_caching_mode: null
vllm_concurrency: null
vllm_goal: throughput
vllm_tuning_file: null

# Exact values: obeyed, or refused
vllm_kv_cache_space: null
vllm_max_model_len: null
vllm_block_size: null
vllm_dtype: null
vllm_weight_format: auto
vllm_speculation: null
vllm_kv_cache_dtype: null
vllm_prefix_caching: null
vllm_enforce_eager: null
vllm_cores: null
vllm_replicas: null
vllm_tensor_parallel_size: null
vllm_tool_parser: null
vllm_extra_args: []
vllm_extra_env: {}
vllm_services: {}

# The KV cache's disk tier
vllm_disk_cache_size: null
vllm_disk_cache_dir: /var/lib/cpuserve/disk-cache

# Living beside other software
vllm_reserved_memory: null
vllm_reserved_cores: null
vllm_models_dir: /var/lib/cpuserve/models
vllm_before_restart: null
vllm_after_restart: null
vllm_unit_overrides: {}
vllm_gateway_extra_config: null

# The gateway
vllm_bind_address: 127.0.0.1
vllm_port: 8000
vllm_api_keys: {}
vllm_cors_origins: []
vllm_allow_no_keys: false
vllm_tls_certificate: null
vllm_tls_key: null
vllm_overflow: queue
vllm_queue_length: null
vllm_queue_timeout: 120
vllm_max_request_size: null
vllm_gateway_memory: null
vllm_open_firewall: false
vllm_advertise_address: null
vllm_metrics_port: null
vllm_metrics_bind_address: 0.0.0.0

# Installation
vllm_version: 0.32.0
vllm_install_source: release
vllm_release_url: https://github.com/vllm-project/vllm/releases/download
vllm_release_sha256: null
vllm_torch_index_url: null
vllm_pip_packages: []
vllm_extra_packages: []
vllm_existing_path: null
vllm_bundle: null
vllm_bundle_platforms: []
vllm_download_env: {}

# Operation
vllm_state: present
vllm_probes: []
vllm_max_unavailable: 1
vllm_drain_timeout: 300
vllm_start_timeout: 1800
vllm_watchdog: true
vllm_allow_embedding_change: false
vllm_allow_downtime: false
vllm_verify_models: false
vllm_remove_models: false
vllm_host_facts: null
vllm_report_dir: vllm-report

# The speed that is needed
vllm_latency_targets: {}
vllm_demand: {}
vllm_host_price: null

# Measurement
vllm_benchmark_mode: load
vllm_benchmark_concurrency: []
vllm_tune_minutes: 60
vllm_tune_fp8_cache: false

# Migration
vllm_migrate_from: null
vllm_migrate_service: null
