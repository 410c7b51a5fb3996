name: Tokenizer parity
description: Check a model's tokenizer against its baseline and vLLM, and gate the release on the report.

inputs:
  model:
    description: The model's folder or hub id.
    required: true
  against:
    description: The snapshot that `parity.ParityCallback()` or `parity record` made at training time.
  base:
    description: The base model, where there is no snapshot.
  backends:
    description: Backends, separated by commas.
    default: rust,vllm
  args:
    description: More arguments for `parity check`, one on each line, as in --tokenizer-mode=hf.
  require:
    description: What the gate requires. `baseline` needs `against` or `base`, and `trained` a snapshot with trained rows.
    default: hf,rust,vllm,baseline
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
    - if: inputs.install == 'true'
      shell: bash
      run: python -m pip install "${GITHUB_ACTION_PATH}[vllm]"
    # Inputs reach the shell as variables, so that none is ever read as code.
    - shell: bash
      env:
        MODEL: ${{ inputs.model }}
        AGAINST: ${{ inputs.against }}
        BASE: ${{ inputs.base }}
        BACKENDS: ${{ inputs.backends }}
        ARGS: ${{ inputs.args }}
        REQUIRE: ${{ inputs.require }}
        REPORT: ${{ inputs.report }}
      run: |
        flags=(--report="$REPORT" ${AGAINST:+--against="$AGAINST"} ${BASE:+--base="$BASE"})
        IFS=', ' read -ra backends <<<"$BACKENDS"
        for backend in "${backends[@]}"; do flags+=(--backend="$backend"); done
        while read -r argument; do flags+=(${argument:+"$argument"}); done <<<"$ARGS"
        parity check "${flags[@]}" -- "$MODEL"
        parity gate --model="$MODEL" --require="$REQUIRE" -- "$REPORT"
