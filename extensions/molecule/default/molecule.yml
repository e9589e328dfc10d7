---
scenario:
  test_sequence:
    - create
    - verify tests/test_bare.py
    - converge
    - verify tests/test_running.py
    - idempotence
    - verify tests/test_life.py
    - destroy
