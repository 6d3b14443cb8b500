name: CI

on:
  push:
    branches: [main]
  pull_request:
  # New vulnerabilities are published while the code stands still.
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The checks install Debian's packages, and make network namespaces and cgroups.
    container:
      image: golang:1.26-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # With this, .ci/run fetches its versions of flatc and golangci-lint.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Let git use a checkout that the runner owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
