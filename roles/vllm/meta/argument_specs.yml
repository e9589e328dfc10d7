---
# The options are generated: declare a variable in plugins/plugin_utils/_settings, and run `make docs`.
# No option has no_log. Validation prints no values, and before ansible-core 2.19 that key rejects inline vault values.
argument_specs:
  main:
    short_description: Plan, install, start and prove vLLM on a CPU host
    description: Runs the entry points plan, stage and activate in turn. Hosts restart in batches, as in the deploy playbook.
    options: &options
      # `make docs` writes from here to the closing comment. See tests/lab/declarations.py.
      vllm_model:
        type: str
        description: >-
          The model to serve, as its id on the Hugging Face Hub or the absolute path of a folder on the host. A GGUF
          model is OWNER/REPOSITORY:QUANTISATION, or the path of its file. It is required wherever a service is present.
      vllm_model_revision:
        type: str
        description: >-
          The model's branch, tag or commit on the Hub. If it is unset, a host keeps the revision that it has. A new
          host takes the fleet's, or else the Hub's latest.
      vllm_state:
        type: str
        choices: [present, drained, stopped, absent]
        default: present
        description: >-
          Whether the service gets requests (present), runs without them (drained), is stopped, or is removed (absent).
          Only present needs a model, the network or a plan.
      vllm_probes:
        type: raw
        default: []
        description: >-
          Requests of your own that a replica must answer before a change counts as good. It is the name of a file of
          cases on the controller, or a list. Each entry of a list has a body, and may have a name, a path, and text
          under contains that the answer must hold.
      vllm_speculation:
        type: raw
        description: >-
          How to guess tokens ahead, which speeds up a lone request. It is off, ngram to guess from the request's own
          text, or the Hub id or folder of a small draft model. With it, vLLM refuses requests that set min_p or
          logit_bias, so it is off by default.
      vllm_adapters:
        type: dict
        default: {}
        description: >-
          A map from a name that clients ask for to a LoRA adapter of the model. Give the adapter's Hub id, which may
          end in @REVISION, or its folder on the host.
      vllm_engine:
        type: str
        default: vllm
        description: >-
          The program that serves the model. The page on other engines names those besides vllm, of which one reads GGUF
          files. A variable that the engine cannot honour is refused.
      vllm_workload:
        type: str
        default: chat
        description: >-
          The kind of traffic to size for. It is chat, agent, rag, code, summarization, long_context, embedding,
          reranking, transcription, or the name of one of your own.
      vllm_caching_mode:
        type: str
        description: >-
          A named set of arguments for comparing runs with and without prefix caching. It is baseline, production, or
          one of the caching_modes in the workloads file.
      vllm_goal:
        type: str
        choices: [throughput, latency]
        default: throughput
        description: >-
          Whether the planner and tune favour many requests at once (throughput), or the speed of a single one
          (latency).
      vllm_concurrency:
        type: int
        description: >-
          The number of requests that a host should serve at once. If it is set, the KV cache is sized to hold them, and
          not from the host's RAM.
      vllm_kv_cache_space:
        type: raw
        description: >-
          The size of the KV cache, such as 16GiB. This is the memory that holds running requests, summed over the
          service's replicas on the host.
      vllm_disk_cache_size:
        type: raw
        description: >-
          The disk that a service may use on each host, such as 100GiB, to keep what it has read of prompts through
          evictions and restarts. If it is unset or 0, there is no disk tier.
      vllm_disk_cache_dir:
        type: str
        default: /var/lib/cpuserve/disk-cache
        description: >-
          A folder on a local disk of the host, in which each replica gets a private one for that tier.
      vllm_latency_targets:
        type: dict
        default: {}
        description: >-
          The times that a request should stay within. The keys are first_token_ms, per_token_ms and request_ms, and
          each is optional. The gateway lets in no more requests at once than are predicted to meet them, and plan,
          benchmark and tune judge by them.
      vllm_demand:
        type: dict
        default: {}
        description: >-
          The busiest hour's traffic on the whole fleet, as requests_per_minute, or as people and the requests_per_hour
          of each. plan then says whether the fleet meets it, and how many hosts of each kind would.
      vllm_traffic_share:
        type: raw
        description: >-
          The percentage of its served names' conversations that this service takes, from 0 to 100. The services that
          have those names and no share take the rest. A change to it restarts nothing.
      vllm_cores:
        type: raw
        description: >-
          The number of physical cores for the service, including any that handle HTTP and scheduling. With shared, it
          takes turns on a small set of cores with the other services that say so.
      vllm_replicas:
        type: int
        description: >-
          The number of independent copies of vLLM on a host. By default there is one for each NUMA node.
      vllm_extra_args:
        type: raw
        default: []
        description: >-
          More arguments for the engine's command. If the planner would also set one of vLLM's, the plan is made with
          your value. With another engine, such an argument is refused.
      vllm_extra_env:
        type: dict
        default: {}
        description: >-
          More environment variables for the engine. Their values stay private, except for well-known settings.
      vllm_max_model_len:
        type: raw
        description: >-
          The most tokens in one request, counting its prompt and its answer. The value auto means the longest that fits
          the cache. The default comes from the workload.
      vllm_block_size:
        type: int
        description: >-
          The number of tokens in one block of the KV cache. It must be a multiple of 32, and is normally 128.
      vllm_dtype:
        type: str
        description: >-
          The number format that the model computes in, which is bfloat16, float16 or float32. By default the planner
          chooses one for the CPU.
      vllm_weight_format:
        type: str
        default: auto
        description: >-
          How the model's weights are stored and multiplied, which is auto, native, float16, int8 or int4. The value
          auto takes the fastest way that changes answers by no more than rounding. The value native leaves vLLM
          untouched. The value int8 is faster still and halves the weights, but changes answers a little. The value int4
          nearly halves them again, and changes answers more.
      vllm_kv_cache_dtype:
        type: str
        description: >-
          The number format of the KV cache, which is auto, fp8, fp8_e4m3 or fp8_e5m2. The fp8 formats halve a 16-bit
          cache, can change answers, and need AVX-512. The engine ovms has u8 in their place.
      vllm_prefix_caching:
        type: bool
        description: >-
          Whether a request reuses the work done for an earlier prompt with the same beginning.
      vllm_enforce_eager:
        type: bool
        description: >-
          Whether to skip compiling the model. It then starts sooner, and serves more slowly.
      vllm_tensor_parallel_size:
        type: int
        description: >-
          The number of processes (ranks) that each replica's model is split over, so that it can use several NUMA
          nodes.
      vllm_tool_parser:
        type: raw
        default: auto
        description: >-
          What finds tool (function) calls in the model's text. It is auto, off, or the name of one of the engine's
          parsers. The value auto chooses by the model's chat template. Without a parser, a request with tools is
          refused.
      vllm_reasoning_parser:
        type: raw
        default: auto
        description: >-
          What moves the model's thinking out of its answer, into a field of its own. It is auto, off, or the name of
          one of the engine's parsers.
      vllm_served_names:
        type: raw
        default: []
        description: >-
          The names by which clients ask for the model. The default is the Hub id, or the folder's name.
      vllm_custom_workloads:
        type: dict
        default: {}
        description: >-
          Your own workloads by name, in the same form as under the key workloads in a workloads file.
      vllm_reserved_memory:
        type: raw
        description: >-
          Memory that the plan leaves to other software on the host, such as 8GiB.
      vllm_reserved_cores:
        type: raw
        description: >-
          The number of physical cores that the plan leaves to other software on the host.
      vllm_host_price:
        type: float
        description: >-
          What the host costs for an hour, in any currency. plan then gives the cost of a million tokens.
      vllm_models_dir:
        type: str
        default: /var/lib/cpuserve/models
        description: >-
          The folder on the host where downloaded models live.
      vllm_before_restart:
        type: str
        description: >-
          A task file that runs for each host before its replicas are drained and restarted.
      vllm_after_restart:
        type: str
        description: >-
          A task file that runs for each such host after the restart, even if that failed.
      vllm_unit_overrides:
        type: dict
        default: {}
        description: >-
          Your own systemd directives for each replica's unit, by section. A change restarts the replicas.
      vllm_bind_address:
        type: str
        default: 127.0.0.1
        description: >-
          The IP address that clients connect to.
      vllm_port:
        type: int
        default: 8000
        description: >-
          The port that clients connect to.
      vllm_api_keys:
        type: dict
        default: {}
        description: >-
          A map from a label to a key that clients may use, or to a team. A team is a map with keys (one, or two for a
          rotation), and optionally models, requests_per_minute, requests_at_once and priority, which is interactive or
          batch. Hosts store only a hash of each key.
      vllm_cors_origins:
        type: list
        elements: str
        default: []
        description: >-
          The origins whose web pages may call the gateway, such as https://chat.example.org.
      vllm_allow_no_keys:
        type: bool
        default: false
        description: >-
          Whether the gateway may listen beyond loopback without any key.
      vllm_restore_keys:
        type: list
        elements: str
        default: []
        description: >-
          The labels whose revoked keys may come back. Give it with -e for one run.
      vllm_allow_plain_http:
        type: bool
        description: >-
          Whether a gateway without vllm_tls_certificate serves plain HTTP beyond loopback, as behind a load balancer
          that ends TLS. Otherwise it makes its own certificate. A gateway that serves HTTP today switches only if this
          is false.
      vllm_tls_certificate:
        type: str
        description: >-
          The gateway's certificate chain, as PEM text. Setting it turns TLS on, also on loopback.
      vllm_tls_key:
        type: str
        description: >-
          The certificate's private key, as PEM text.
      vllm_overflow:
        type: str
        choices: [queue, reject]
        default: queue
        description: >-
          What the gateway does with requests beyond the number that the plan serves at once.
      vllm_queue_length:
        type: int
        description: >-
          The number of requests that may wait for each model. The default is twice the number that are served at once.
      vllm_queue_timeout:
        type: int
        default: 120
        description: >-
          The seconds that a request may wait in the queue.
      vllm_max_request_size:
        type: raw
        description: >-
          The largest request body, up to 64MiB. The default is 32 bytes for each token of the longest length, rounded
          up to whole MiB, and at least 25MiB with a model for images or speech. That default shrinks to fit the
          gateway's memory, but a size that you set is refused if it does not fit.
      vllm_gateway_memory:
        type: raw
        description: >-
          The memory that a gateway plans within. The default is three quarters of a machine that has no replicas, and
          otherwise a part of what the plan leaves for the operating system.
      vllm_allow_downtime:
        type: bool
        default: false
        description: >-
          Whether a change may cut clients off, as by taking a model's last healthy host or its last route. Give it with
          -e for one run.
      vllm_open_firewall:
        type: bool
        default: false
        description: >-
          Whether to open the gateway's ports in firewalld's default zone, or in ufw.
      vllm_metrics_bind_address:
        type: str
        description: >-
          The IP address that the scraper connects to. The default is the one that clients connect to.
      vllm_metrics_port:
        type: int
        description: >-
          The port for Prometheus. Setting it turns metrics on. The port serves nothing else, and needs no key.
      vllm_gateway_extra_config:
        type: raw
        description: >-
          Your own HAProxy configuration, as text with whole sections, or as a map from global, defaults, frontend or
          backend to lines that are added there.
      vllm_version:
        type: str
        default: 0.32.0
        description: >-
          The version of vLLM.
      vllm_install_source:
        type: str
        choices: [auto, release, image, bundle, pip, existing]
        default: auto
        description: >-
          Where vLLM comes from. auto takes the official wheel where the host can run it, and else the image.
      vllm_image:
        type: str
        description: >-
          The container image for hosts that run one, by its tag or digest. The default is vLLM's own, of vllm_version.
      vllm_registry_username:
        type: str
        description: >-
          The user for that image's registry, if it is private.
      vllm_registry_password:
        type: str
        description: >-
          That user's password or token. The running service never sees it.
      vllm_release_url:
        type: str
        default: 'https://github.com/vllm-project/vllm/releases/download'
        description: >-
          Where the official wheels are, or a mirror with the same vVERSION/WHEEL layout.
      vllm_release_sha256:
        type: str
        description: >-
          The SHA-256 of the official wheel. If it is set, the download is checked against it.
      vllm_torch_index_url:
        type: str
        description: >-
          The URL of a mirror of PyTorch's index of CPU wheels.
      vllm_pip_packages:
        type: raw
        default: []
        description: >-
          The requirements to install when the source is pip.
      vllm_extra_packages:
        type: list
        elements: str
        default: []
        description: >-
          Python requirements to install beside vLLM, such as zentorch==2.13.0.1. A bundle includes them.
      vllm_existing_path:
        type: str
        description: >-
          For when the source is existing, a virtual environment on the host that already has vLLM. For an engine that
          is one program, it is the folder whose bin has that.
      vllm_bundle:
        type: str
        description: >-
          The folder on the controller that the bundle playbook fills, for hosts without internet access. If it is set,
          Hub models come from it, and so does an image that it holds.
      vllm_hf_token:
        type: str
        description: >-
          An access token for the Hub, which gated and private models need. The running service never sees it.
      vllm_download_env:
        type: dict
        default: {}
        description: >-
          Environment variables for every download, such as https_proxy, SSL_CERT_FILE, PIP_INDEX_URL and HF_ENDPOINT.
          The running service never sees them.
      vllm_services:
        type: dict
        default: {}
        description: >-
          Several models on one host. Each key is a service's name. Its value overrides the variables for the model,
          traffic, sizes, state and probes, which are named there without their prefix.
      vllm_candidates:
        type: raw
        default: []
        description: >-
          Up to 100 models for plan to rank on each kind of host, each named as vllm_model would be.
      vllm_workloads_file:
        type: str
        description: >-
          A YAML file on the controller that defines your own workloads.
      vllm_tuning_file:
        type: str
        description: >-
          The file on the controller that tune writes and deploy reads. A relative path is beside the inventory.
      vllm_drain_timeout:
        type: int
        default: 300
        description: >-
          The seconds that running requests get to finish before a replica stops.
      vllm_start_timeout:
        type: int
        default: 1800
        description: >-
          The seconds that a replica gets to start. A first start includes compiling the model.
      vllm_max_unavailable:
        type: raw
        default: 1
        description: >-
          How many hosts may restart at once, as a number or as a share such as 25%.
      vllm_rollback_to:
        type: str
        description: >-
          The change that rollback goes back to, as status names it. If it is unset, rollback undoes the latest change.
      vllm_allow_embedding_change:
        type: bool
        default: false
        description: >-
          Whether a served name may move to another embedding model, whose vectors will not match those already stored.
      vllm_allow_regression:
        type: bool
        default: false
        description: >-
          Whether a change may pass fewer of the cases in vllm_probes than the configuration that it replaces. The
          file's pass rate still holds. Set it for one run, with -e.
      vllm_advertise_address:
        type: str
        description: >-
          The name or address at which fleet gateways reach the host. The default is vllm_bind_address, or ansible_host
          if that is a wildcard or loopback address. Prometheus's targets use it too, and else ansible_host.
      vllm_benchmark_mode:
        type: str
        choices: [load, capacity, calibrate]
        default: load
        description: >-
          Whether benchmark measures through the gateway (load), takes a replica out of service and records its limits
          (capacity), or times the engine's kernels on a drained host for a few seconds (calibrate).
      vllm_benchmark_concurrency:
        type: raw
        default: []
        description: >-
          The numbers of requests at once that benchmark measures. The default is 1, and a quarter, a half and all of
          the planned number.
      vllm_tune_minutes:
        type: int
        default: 60
        description: >-
          The minutes that tune may search on each host.
      vllm_tune_fp8_cache:
        type: bool
        default: false
        description: >-
          Whether tune may try an 8-bit (fp8) KV cache, which can change answers.
      vllm_watchdog:
        type: bool
        default: true
        description: >-
          Whether to run a watchdog that restarts replicas which hang, or which fail real requests.
      vllm_verify_models:
        type: bool
        default: false
        description: >-
          Whether status and deploy read every downloaded model file in use, and hold it to its checksum.
      vllm_remove_models:
        type: bool
        default: false
        description: >-
          Whether removal also deletes the downloaded models.
      vllm_host_facts:
        type: raw
        description: >-
          A description of the host's hardware, or the path of a file with one. The plan playbook then does not connect
          to the host.
      vllm_report_dir:
        type: str
        default: vllm-report
        description: >-
          Where plan, status, benchmark and tune write their reports, and deploy its certificates, on the controller.
      vllm_bundle_platforms:
        type: list
        elements: str
        default: []
        description: >-
          The platforms that the bundle playbook gathers vLLM for. Each is debian-12, debian-13, ubuntu-22.04,
          ubuntu-24.04, rhel-9 or rhel-10, followed by -x86_64 or -aarch64.
      vllm_migrate_from:
        type: str
        description: >-
          What the playbook migrate reads on the controller. It is the path of a systemd unit, a compose file or a
          script, or else a launch command itself.
      vllm_migrate_service:
        type: str
        description: >-
          The service to migrate, where a compose file has several servers.
      vllm_maintain_tasks:
        type: str
        description: >-
          A task file that the playbook maintain runs on each drained machine, in place of upgrading its packages.
      vllm_maintain_reboot:
        type: str
        choices: [auto, always, never]
        default: auto
        description: >-
          Whether maintain reboots a machine. With auto, it does so for a new kernel, or when a package asks for it.
      vllm_reboot_timeout:
        type: int
        default: 900
        description: >-
          The seconds that maintain waits for a machine to come back from its reboot, before it stops the run.
      # End of what `make docs` writes.
  plan:
    short_description: Read the host and plan it, changing nothing
    options: *options
  stage:
    short_description: After plan, install and download beside the running service
  activate:
    short_description: After stage, move to the new configuration and prove it
