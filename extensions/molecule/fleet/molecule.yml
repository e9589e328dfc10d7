---
scenario:
  test_sequence:
    - destroy
    - create
    - verify tests/growth
    - converge
    - idempotence
    - verify tests/in_use
    - destroy
