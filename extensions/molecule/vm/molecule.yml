---
scenario:
  test_sequence:
    - destroy
    - create
    - verify tests/bare
    - converge
    - idempotence
    - verify tests/in_use
    - verify tests/removal
    - destroy
