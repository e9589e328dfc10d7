---
# These are not the play's own variables, so that the playbooks status, restart and rollback see them too.
vllm_before_restart: hooks/begin_maintenance.yml
vllm_after_restart: hooks/end_maintenance.yml
vllm_models_dir: /srv/models
vllm_unit_overrides:
  Service:
    Nice: 5
