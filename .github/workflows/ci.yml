name: CI

on:
  push:
    branches: [main]
  pull_request:
  # vLLM releases whether or not we push, and `make newest` must meet each release before users do.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Make room for vLLM and torch
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android
      - run: bash .ci/run
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: parity-report
          include-hidden-files: true
          path: |
            parity-report.json
            .parity/
