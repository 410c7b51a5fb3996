name: Release

# It leaves the wheels and the sdist as artifacts of the run, and publishes nothing.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install -c constraints.txt uv
      - run: .ci/wheel uv python "$PWD/dist"
      # rust_core/python/src/direct.rs reads each release of Python in its own way.
      - name: Test the wheel on each Python, away from the checkout
        run: |
          wheel=$(echo "$PWD"/dist/*.whl)
          mkdir "$RUNNER_TEMP/work"
          cp -r conftest.py pyproject.toml tests "$RUNNER_TEMP/work"
          cd "$RUNNER_TEMP/work"
          for python in 3.11 3.12 3.13 3.14; do
            run=(uv run --no-project --python "$python" --with "$wheel")
            "${run[@]}" pytest -q tests/tokenizer/test_crossing.py
            "${run[@]}" parity check HuggingFaceTB/SmolLM2-135M-Instruct --backend rust
          done
      - uses: actions/upload-artifact@v6
        with:
          name: dist-${{ matrix.runner }}
          path: dist/*.whl
          if-no-files-found: error
      - uses: actions/upload-artifact@v6
        if: matrix.runner == 'ubuntu-24.04'
        with:
          name: dist-source
          path: dist/*.tar.gz
          if-no-files-found: error
