---
name: CI

"on":
  push:
    branches: [main]
    tags: ["*"]
  pull_request:
  workflow_dispatch:
  schedule:
    - cron: 17 3 * * 1

permissions:
  contents: read

jobs:
  # Every change gets the first two tiers. A tag, the weekly run and a run by hand get the third too.
  choose:
    runs-on: ubuntu-24.04
    outputs:
      jobs: ${{ steps.list.outputs.jobs }}
    steps:
      - uses: actions/checkout@v4
      - id: list
        env:
          WHOLE: ${{ github.ref_type == 'tag' || github.event_name == 'schedule' || github.event_name == 'workflow_dispatch' }}
        run: |
          {
            printf '%s\n' quick test
            if [ "$WHOLE" = true ]; then
              make -s release-parts | xargs printf 'release-check PARTS=%s\n'
              printf 'test-host CPUSERVE_TEST_IMAGE=docker.io/library/%s\n' ubuntu:24.04 almalinux:10
              printf 'test-life-cycle-vllm-image CPUSERVE_TEST_IMAGE=docker.io/library/%s\n' ubuntu:22.04 almalinux:9
            fi
          } | jq --raw-input --null-input --raw-output '"jobs=\([inputs])"' >> "$GITHUB_OUTPUT"

  make:
    name: make ${{ matrix.arguments }}
    needs: choose
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        arguments: ${{ fromJSON(needs.choose.outputs.jobs) }}
    steps:
      - uses: actions/checkout@v4
        with:
          # test-upgrade deploys the last release from git.
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          # The last is the default. The others are the oldest on a host, and the oldest and newest ansible-core's.
          python-version: |
            3.9
            3.10
            3.13
            3.11
      - run: make ${{ matrix.arguments }}
      - if: failure()
        run: find .build/release-check -name '*.log' -exec tail -n 300 {} +
