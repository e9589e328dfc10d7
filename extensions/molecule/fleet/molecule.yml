---
scenario:
  test_sequence:
    - create
    - verify tests/growth
    - converge
    - idempotence
    - verify tests/in_use
    - destroy
