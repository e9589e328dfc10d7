---
scenario:
  test_sequence:
    - create
    - verify tests/bare
    - converge
    - verify tests/running
    - idempotence
    - verify tests/life
    - destroy
