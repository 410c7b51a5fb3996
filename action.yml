name: Tokenizer parity
description: Check a model's tokenizer against its training and vLLM, and gate the release on the report.

inputs:
  model:
    description: The model's folder or hub id.
    required: true
  against:
    description: The snapshot from training, if it is not in the model's folder or its parent, where it is found.
  base:
    description: The base model, where there is no snapshot.
  trained:
    description: Rows as the trainer prepared them, where no snapshot holds them. One file, folder or glob on each line.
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
    description: Install tokenizer-parity with vLLM, which needs Python 3.11 or later. Set it to false in the serving image.
    default: "true"
  wheel:
    description: A wheel of tokenizer-parity, its URL, or a folder of wheels. Without it, the action builds its own source with Rust.
  cache:
    description: Keep what was installed in the repository's Actions cache, for the next run.
    default: "true"
  upload:
    description: Keep the report as an artifact of the run, as JSON and as a web page, also when the check fails.
    default: "true"

outputs:
  report:
    description: The path of the JSON report.
    value: ${{ inputs.report }}
  artifact:
    description: The name of the artifact, which starts with `parity-report-`. It is empty if no report was written.
    value: ${{ steps.kept.outputs.name }}

runs:
  using: composite
  # Inputs reach the shell as variables, so that none is ever read as code.
  steps:
    - id: plan
      name: Name the environment
      if: inputs.install == 'true'
      shell: bash
      env:
        SERVED: ${{ inputs.vllm-version }}
        WHEEL: ${{ inputs.wheel }}
      run: python "$GITHUB_ACTION_PATH/.ci/action_environment.py" plan
    - id: restore
      if: steps.plan.outputs.missing == 'true' && inputs.cache == 'true'
      uses: actions/cache/restore@v5
      with:
        key: ${{ steps.plan.outputs.key }}
        path: ${{ steps.plan.outputs.folder }}
    - id: install
      name: Install what the cache did not have
      if: inputs.install == 'true'
      shell: bash
      env:
        FOLDER: ${{ steps.plan.outputs.folder }}
        PACKAGE: ${{ steps.plan.outputs.package }}
        VLLM: ${{ steps.plan.outputs.vllm }}
      run: python "$GITHUB_ACTION_PATH/.ci/action_environment.py" install
    # It is saved before the check, so a blocked release is cached too, and none of the model's data is.
    - id: save
      if: steps.install.outputs.installed == 'true' && inputs.cache == 'true'
      uses: actions/cache/save@v5
      with:
        key: ${{ steps.plan.outputs.key }}
        path: ${{ steps.plan.outputs.folder }}
    - id: verify
      name: Verify the version of vLLM
      if: inputs.install != 'true' && inputs.vllm-version != ''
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
    - id: check
      name: Check and gate
      shell: bash
      env:
        MODEL: ${{ inputs.model }}
        AGAINST: ${{ inputs.against }}
        BASE: ${{ inputs.base }}
        TRAINED: ${{ inputs.trained }}
        BACKENDS: ${{ inputs.backends }}
        SERVE_ARGS: ${{ inputs.serve-args }}
        ARGS: ${{ inputs.args }}
        REQUIRE: ${{ inputs.require }}
        WITHOUT: ${{ inputs.without }}
        REPORT: ${{ inputs.report }}
      run: |
        echo "started=$(mktemp "$RUNNER_TEMP/parity-started-XXXXXX")" >>"$GITHUB_OUTPUT"
        flags=(--report="$REPORT" ${AGAINST:+--against="$AGAINST"} ${BASE:+--base="$BASE"})
        IFS=', ' read -ra backends <<<"$BACKENDS"
        for backend in "${backends[@]}"; do flags+=(--backend="$backend"); done
        while read -r rows; do flags+=(${rows:+--trained="$rows"}); done <<<"$TRAINED"
        while read -r argument; do flags+=(${argument:+"$argument"}); done <<<"$ARGS"
        # The gate needs a baseline anyway. Named here too, it would contradict `without: baseline`.
        [ "$REQUIRE" != hf,rust,vllm,baseline ] || REQUIRE=hf,rust,vllm
        flags+=(${REQUIRE:+--require="$REQUIRE"} ${WITHOUT:+--without="$WITHOUT"})
        parity check --gate "${flags[@]}" ${SERVE_ARGS:+--serve-args="$SERVE_ARGS"} -- "$MODEL"
    - id: kept
      name: Collect the report
      if: ${{ !cancelled() && inputs.upload == 'true' && steps.check.outputs.started != '' }}
      shell: bash
      env:
        REPORT: ${{ inputs.report }}
        STARTED: ${{ steps.check.outputs.started }}
      # A report from before the check must not be taken for its result. Each job of a matrix needs its own name.
      run: |
        [ "$REPORT" -nt "$STARTED" ] || exit 0
        folder=$(mktemp -d "$RUNNER_TEMP/parity-report-XXXXXXXX")
        cp -- "$REPORT" "$folder/parity-report.json"
        printf 'folder=%s\nname=%s\n' "$folder" "${folder##*/}" >>"$GITHUB_OUTPUT"
        parity report --format=html --output="$folder/parity-report.html" "$folder/parity-report.json"
    - id: upload
      if: ${{ !cancelled() && steps.kept.outputs.name != '' }}
      uses: actions/upload-artifact@v6
      with:
        name: ${{ steps.kept.outputs.name }}
        path: ${{ steps.kept.outputs.folder }}
