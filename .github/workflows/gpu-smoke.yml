name: GPU smoke

# Never on a pull request: that would run a stranger's code on the runner.
on:
  workflow_dispatch:
  release:
    types: [published]

permissions:
  contents: read

jobs:
  smoke:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Show that the runner has a driver and build tools
        run: nvidia-smi && cc --version && make --version
      # This Python comes with the headers that Triton compiles against.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: dtolnay/rust-toolchain@stable
      - run: make gpu-smoke
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          PARITY_REQUIRE_GPU: "1"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: smoke-reports
          include-hidden-files: true
          path: .parity/smoke/
