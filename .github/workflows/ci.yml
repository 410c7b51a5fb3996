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
    timeout-minutes: 50
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for vLLM and torch
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android
      - run: bash .ci/run
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: parity-report
          include-hidden-files: true
          path: |
            parity-report.json
            .parity/
