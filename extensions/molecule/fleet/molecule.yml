---
scenario:
  test_sequence:
    - create
    - verify tests/growth
    - converge
    - idempotence
    - verify tests/watching
    - verify tests/in_use
    - destroy
