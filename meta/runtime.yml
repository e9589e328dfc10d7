---
requires_ansible: ">=2.16.0"
plugin_routing:
  modules:
    _removal:
      action_plugin: cpuserve.llm._job
    _reservation:
      action_plugin: cpuserve.llm._job
    _trial:
      action_plugin: cpuserve.llm._job
    _verify_models:
      action_plugin: cpuserve.llm._job
