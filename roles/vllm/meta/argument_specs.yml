---
# No option has no_log. Validation prints no values, and before ansible-core 2.19 that key rejects inline vault values.
argument_specs:
  main:
    short_description: Plan, install, start and prove vLLM on a CPU host
    description: Runs the entry points plan, stage and activate in turn. Only the deploy playbook rolls in batches.
    options: &options
      vllm_model:
        type: str
        description: A Hub id, or the absolute path of a folder on the host. Needed wherever a service is present.
      vllm_model_revision:
        type: str
        description: A branch, tag or commit. Unset means the one on the host, else the fleet's, else the Hub's head.
      vllm_hf_token:
        type: str
        description: A Hub token, for gated and private models. The service never sees it.
      vllm_served_names:
        type: raw
        default: []
        description: What clients call the model. The default is the Hub id, or the folder's name.
      vllm_workload:
        type: str
        default: chat
        description: chat, rag, code, summarization, long_context, embedding, or one of your own.
      vllm_workloads_file:
        type: str
        description: A test-workloads.yml on the controller.
      vllm_custom_workloads:
        type: dict
        default: {}
        description: Workloads by name, in the form that the file has.
      vllm_caching_mode:
        type: str
        description: baseline, production, or one of the file's caching_modes.
      vllm_concurrency:
        type: int
        description: Requests to serve at once on a host. Sizes the cache by formula, not by RAM tier.
      vllm_goal:
        type: str
        choices: [throughput, latency]
        default: throughput
        description: What the planner and tune favour, many requests or a lone one.
      vllm_tuning_file:
        type: str
        description: The file on the controller that tune writes and deploy reads. A relative path is beside the inventory.
      vllm_kv_cache_space:
        type: raw
        description: KV cache for the service on the whole host, such as 16GiB.
      vllm_max_model_len:
        type: raw
        description: The most tokens in a request, or auto for the longest that fits the cache.
      vllm_block_size:
        type: int
        description: Tokens in a KV block; a multiple of 32.
      vllm_dtype:
        type: str
        description: bfloat16, float16 or float32.
      vllm_kv_cache_dtype:
        type: str
        description: auto, fp8, fp8_e4m3 or fp8_e5m2. fp8 halves the cache, can change answers, and needs AVX-512.
      vllm_prefix_caching:
        type: bool
        description: Whether requests reuse the cache of a shared beginning.
      vllm_enforce_eager:
        type: bool
        description: Skip compilation, to start sooner and serve more slowly.
      vllm_cores:
        type: int
        description: Physical cores for the service, the front end's included.
      vllm_replicas:
        type: int
        description: Independent engines on a host.
      vllm_tensor_parallel_size:
        type: int
        description: Ranks that each replica is split over.
      vllm_tool_parser:
        type: str
        description: Turns tool calling on, with this parser of vLLM's.
      vllm_extra_args:
        type: raw
        default: []
        description: More arguments for vllm serve. Those that the planner also sets feed the plan.
      vllm_extra_env:
        type: dict
        default: {}
        description: More environment variables for the engine.
      vllm_services:
        type: dict
        default: {}
        description: >-
          Several services on a host, as name -> overrides of the model, traffic and exact values, state and probes.
      vllm_bind_address:
        type: str
        default: 127.0.0.1
        description: The IP address that clients connect to.
      vllm_port:
        type: int
        default: 8000
        description: The port that clients connect to.
      vllm_api_keys:
        type: dict
        default: {}
        description: Label -> key. Only a hash of each key is stored on hosts.
      vllm_allow_no_keys:
        type: bool
        default: false
        description: Allow listening beyond loopback without any key.
      vllm_tls_certificate:
        type: str
        description: The certificate chain as PEM text. Turns TLS on.
      vllm_tls_key:
        type: str
        description: Its private key, as PEM text.
      vllm_overflow:
        type: str
        choices: [queue, reject]
        default: queue
        description: What happens to requests beyond the planned number.
      vllm_queue_length:
        type: int
        description: Requests that may wait, for each model. The default is twice the planned number.
      vllm_queue_timeout:
        type: int
        default: 120
        description: Seconds that a request may wait.
      vllm_max_request_size:
        type: raw
        description: The largest request body. The default is 32 bytes for each token of context, in whole MiB.
      vllm_open_firewall:
        type: bool
        default: false
        description: Open the gateway's ports in firewalld's default zone, or in ufw.
      vllm_advertise_address:
        type: str
        description: The name or address at which fleet gateways reach the host. The default is ansible_host.
      vllm_metrics_port:
        type: int
        description: Turns metrics on, at this port. It serves nothing else, and takes no key.
      vllm_metrics_bind_address:
        type: str
        default: 0.0.0.0
        description: The IP address that the scraper connects to.
      vllm_version:
        type: str
        default: 0.32.0
        description: The version of vLLM.
      vllm_install_source:
        type: str
        choices: [release, bundle, pip, existing]
        default: release
        description: Where vLLM comes from.
      vllm_release_url:
        type: str
        default: https://github.com/vllm-project/vllm/releases/download
        description: Where the official wheels are, or a mirror with the same vVERSION/WHEEL layout.
      vllm_release_sha256:
        type: str
        description: The wheel's SHA-256, to have it checked.
      vllm_torch_index_url:
        type: str
        description: A mirror of PyTorch's CPU index.
      vllm_pip_packages:
        type: raw
        default: []
        description: With the source pip, the requirements to install.
      vllm_existing_path:
        type: str
        description: With the source existing, a virtual environment on the host that has vLLM.
      vllm_bundle:
        type: str
        description: A bundle's folder on the controller. Hub models then come from it.
      vllm_bundle_platforms:
        type: list
        elements: str
        default: []
        description: For the bundle playbook, platforms such as debian-12-x86_64 and rhel-9-aarch64.
      vllm_download_env:
        type: dict
        default: {}
        description: Proxy, CA, index and HF_ENDPOINT settings for every download. The service never sees them.
      vllm_state:
        type: str
        choices: [present, drained, stopped, absent]
        default: present
        description: Only present needs a model, the network or a plan.
      vllm_probes:
        type: list
        elements: dict
        default: []
        description: >-
          Your own requests that must pass before a change counts, each with body, and name, path or contains.
      vllm_max_unavailable:
        type: raw
        default: 1
        description: Hosts that may restart at once, as a number or a share such as 25%.
      vllm_drain_timeout:
        type: int
        default: 300
        description: Seconds that running requests get to finish before a replica stops.
      vllm_start_timeout:
        type: int
        default: 1800
        description: Seconds that a replica gets to start.
      vllm_watchdog:
        type: bool
        default: true
        description: Restart replicas that hang.
      vllm_allow_embedding_change:
        type: bool
        default: false
        description: Allow another embedding model under an unchanged served name.
      vllm_remove_models:
        type: bool
        default: false
        description: On removal, delete the downloaded models too.
      vllm_host_facts:
        type: raw
        description: For the plan playbook, facts or a file of them, to plan without a connection.
      vllm_report_dir:
        type: str
        default: vllm-report
        description: Where plan, status, benchmark and tune write their reports, on the controller.
      vllm_latency_targets:
        type: dict
        default: {}
        description: For benchmark and tune, any of first_token_ms, per_token_ms and request_ms that a request should meet.
      vllm_benchmark_mode:
        type: str
        choices: [load, capacity]
        default: load
        description: Measure through the gateway, or write a capacity record from a drained replica.
      vllm_benchmark_concurrency:
        type: raw
        default: []
        description: The levels to measure. The default is 1, and a quarter, a half and all of the planned number.
      vllm_tune_minutes:
        type: int
        default: 60
        description: The time that tune may search on each host.
      vllm_tune_fp8_cache:
        type: bool
        default: false
        description: Let tune try an fp8 KV cache, which can change answers.
  plan:
    short_description: Read the host and plan it, changing nothing
    options: *options
  stage:
    short_description: After plan, install and download beside the running service
  activate:
    short_description: After stage, move to the new configuration and prove it
