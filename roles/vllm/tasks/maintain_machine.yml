---
- name: Make sure that another fleet gateway takes the clients
  ansible.builtin.include_tasks: maintain_gateway.yml
  when: __vllm_due.successors | length > 0

- name: Drain the machine, and keep it out across a reboot
  cpuserve.llm._maintenance:
    step: take_out
    variables: "{{ __vllm_maintenance }}"
    drain_timeout: "{{ vllm_drain_timeout }}"

- name: End the hand-over
  ansible.builtin.include_role:
    name: cpuserve.llm.vllm_gateway
    tasks_from: hand_over
  vars:
    __vllm_gateway_handing_over: false
  when: __vllm_due.successors | length > 0

- name: Do the operator's own work
  when: __vllm_due.tasks is not none and not __vllm_due.is_patched
  block:
    - name: Lengthen the reservation, which nothing renews meanwhile
      cpuserve.llm._reservation:
        state: held
        lease: "{{ vllm_start_timeout }}"
      when: inventory_hostname in __vllm_watch.leaving

    - name: Run the tasks in vllm_maintain_tasks
      ansible.builtin.include_tasks: "{{ __vllm_due.tasks }}"
  always:
    - name: Shorten the reservation again
      cpuserve.llm._reservation:
        state: held
      when: inventory_hostname in __vllm_watch.leaving

- name: Upgrade the packages, and find out whether to reboot
  cpuserve.llm._maintenance:
    step: patch
    variables: "{{ __vllm_maintenance }}"
  register: __vllm_patched

- name: Reboot the machine
  when: __vllm_patched.reboot
  block:
    - name: Reboot
      ansible.builtin.reboot:
        reboot_timeout: "{{ vllm_reboot_timeout }}"
        # With the time at which init started, since a container shares its kernel's id.
        boot_time_command: cat /proc/sys/kernel/random/boot_id && cut -d ' ' -f 22 /proc/1/stat
        test_command: timeout 30 systemctl is-system-running --wait | grep -qE 'running|degraded'
      register: __vllm_rebooted
      ignore_errors: true

    - name: Go on only if it has come back
      ansible.builtin.fail:
        msg: >-
          {{ inventory_hostname }} has not come back from its reboot, for which vllm_reboot_timeout allows
          {{ vllm_reboot_timeout }} seconds. The run stops. Bring it back and run maintain again, which carries on.
      when: __vllm_rebooted is failed

    - name: Reserve it again, since a reservation does not outlast a boot
      cpuserve.llm._reservation:
        state: held
      when: inventory_hostname in __vllm_watch.leaving

- name: Check that the hardware is what was planned
  cpuserve.llm._maintenance:
    step: check_hardware
    variables: "{{ __vllm_maintenance }}"

- name: Start, prove and put back the replicas
  ansible.builtin.include_tasks: converge.yml
  when: __vllm_plan.maintains is defined

- name: Start and prove the fleet gateway
  ansible.builtin.include_role:
    name: cpuserve.llm.vllm_gateway
    tasks_from: routes
  vars:
    __vllm_gateway_from: "{{ __vllm_due.gateway_name if __vllm_due.gateway_name in groups['all'] else inventory_hostname }}"
  when: __vllm_due.gateway and (__vllm_due.gateway_name is not none or 'vllm_gateway' in group_names)

- name: Note that the machine is done
  cpuserve.llm._maintenance:
    step: finish
    variables: "{{ __vllm_maintenance }}"
