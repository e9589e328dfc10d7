---
# Both levels of gateway read these. Keep the keys in a vault, or in the environment as here.
vllm_bind_address: 0.0.0.0
vllm_api_keys:
  support-bot: "{{ lookup('ansible.builtin.env', 'SUPPORT_BOT_KEY') }}"
