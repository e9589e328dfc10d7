---
scenario:
  test_sequence:
    - destroy
    - create
    - verify tests/bare
    - converge
    - verify tests/running
    - idempotence
    - verify tests/life
    - destroy
