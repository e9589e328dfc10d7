---
scenario:
  test_sequence:
    - create
    - verify tests/test_growth.py
    - idempotence
    - verify tests/test_front_door.py tests/test_rollout.py
    - destroy
