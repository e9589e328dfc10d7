---
# What packages.yml includes when a host lacks something.
- name: Install packages with apt
  ansible.builtin.apt:
    name: "{{ __vllm_gateway_packages }}"
    update_cache: true
    install_recommends: false
    policy_rc_d: 101
  when:
    - __vllm_gateway_packages | length > 0 and not ansible_check_mode
    - __vllm_gateway_survey.platform.family == 'debian'

- name: Install packages with dnf
  ansible.builtin.dnf:
    name: "{{ __vllm_gateway_packages }}"
    use_backend: dnf4
  when:
    - __vllm_gateway_packages | length > 0 and not ansible_check_mode
    - __vllm_gateway_survey.platform.family == 'rhel'

# On a bare host, apt cannot run in check mode: it lacks its Python bindings and its package lists.
- name: Name the packages that would be installed
  ansible.builtin.debug:
    msg: "{{ __vllm_gateway_packages | join(' ') }}"
  changed_when: true
  when: __vllm_gateway_packages | length > 0 and ansible_check_mode

- name: Keep the distribution's HAProxy service off, where we brought it in
  ansible.builtin.systemd_service:
    name: haproxy.service
    enabled: false
  when: "'haproxy' in __vllm_gateway_packages and not ansible_check_mode"

- name: Create the gateway's user
  ansible.builtin.user:
    name: cpuserve-gateway
    system: true
    shell: /usr/sbin/nologin
    home: /nonexistent
    create_home: false
  when: "'cpuserve-gateway' not in __vllm_gateway_survey.users"

- name: Let HAProxy work under SELinux
  cpuserve.llm._selinux:
    policy: "{{ __vllm_gateway_selinux_module }}"
  when:
    - __vllm_gateway_survey.selinux
    - __vllm_gateway_survey.selinux_checksum != __vllm_gateway_selinux_module | hash('sha256')

# Whether or not needrestart is installed yet, since it may come before the next deploy does.
- name: Keep needrestart from restarting replicas and gateways without a drain
  when:
    - __vllm_gateway_survey.platform.family == 'debian'
    - __vllm_gateway_survey.needrestart_rule != __vllm_gateway_needrestart_rule
  ansible.builtin.copy:
    src: needrestart/cpuserve.conf
    dest: /etc/needrestart/conf.d/
    mode: "0644"
    directory_mode: "0755"
