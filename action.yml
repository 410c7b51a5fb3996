name: Tokenizer parity
description: Check a model's tokenizer against its baseline and vLLM, and gate the release on the report.

inputs:
  model:
    description: The model's folder or hub id.
    required: true
  against:
    description: The snapshot from training, if it is not in the model's folder or its parent, where it is found.
  base:
    description: The base model, where there is no snapshot.
  backends:
    description: Backends, separated by commas.
    default: rust,vllm
  serve-args:
    description: What follows the model in your `vllm serve MODEL ARGS`. The check and the gate both use it.
  vllm-version:
    description: The version of vLLM that you serve with, in quotes, as in "0.36.0". Without it the newest is installed.
  args:
    description: More arguments for `parity check`, one on each line, as in --tokenizer-mode=hf.
  require:
    description: The backends that must have run, separated by commas.
    default: hf,rust,vllm,baseline
  without:
    description: What the release may lack, of `baseline` and `trained`. The gate needs both unless they are named here.
  report:
    description: Where the JSON report is written.
    default: parity-report.json
  install:
    description: Install tokenizer-parity with vLLM, which needs Python 3.11 and Rust. Set it to false in the serving image.
    default: "true"

outputs:
  report:
    description: The path of the JSON report.
    value: ${{ inputs.report }}

runs:
  using: composite
  steps:
    # Inputs reach the shell as variables, so that none is ever read as code.
    - if: inputs.install == 'true'
      shell: bash
      env:
        SERVED: ${{ inputs.vllm-version }}
      # pip's cache would keep a second copy of torch and CUDA, for which a hosted runner has no room.
      run: |
        [ -n "$SERVED" ] || echo "::warning::The newest vLLM is checked. Set vllm-version to the one that you serve."
        python -m pip install --no-cache-dir "${GITHUB_ACTION_PATH}[vllm]" ${SERVED:+"vllm==${SERVED%%+*}"}
    - if: inputs.install != 'true' && inputs.vllm-version != ''
      shell: bash
      env:
        SERVED: ${{ inputs.vllm-version }}
      run: |
        python - <<'PYTHON'
        import os, sys
        from importlib.metadata import version
        from packaging.version import Version

        if Version(version("vllm")).public != Version(os.environ["SERVED"]).public:
            sys.exit(f"vLLM {version('vllm')} is installed here, and vllm-version names another. Run this in the serving image.")
        PYTHON
    - shell: bash
      env:
        MODEL: ${{ inputs.model }}
        AGAINST: ${{ inputs.against }}
        BASE: ${{ inputs.base }}
        BACKENDS: ${{ inputs.backends }}
        SERVE_ARGS: ${{ inputs.serve-args }}
        ARGS: ${{ inputs.args }}
        REQUIRE: ${{ inputs.require }}
        WITHOUT: ${{ inputs.without }}
        REPORT: ${{ inputs.report }}
      run: |
        flags=(--report="$REPORT" ${AGAINST:+--against="$AGAINST"} ${BASE:+--base="$BASE"})
        IFS=', ' read -ra backends <<<"$BACKENDS"
        for backend in "${backends[@]}"; do flags+=(--backend="$backend"); done
        while read -r argument; do flags+=(${argument:+"$argument"}); done <<<"$ARGS"
        # The gate needs a baseline anyway. Named here too, it would contradict `without: baseline`.
        [ "$REQUIRE" != hf,rust,vllm,baseline ] || REQUIRE=hf,rust,vllm
        flags+=(${REQUIRE:+--require="$REQUIRE"} ${WITHOUT:+--without="$WITHOUT"})
        parity check --gate "${flags[@]}" ${SERVE_ARGS:+--serve-args="$SERVE_ARGS"} -- "$MODEL"
