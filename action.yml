name: ggufcheck
description: Check launch files and GGUF models against a llama.cpp build or an Ollama release.
branding:
  icon: check-circle
  color: green

inputs:
  files:
    description: The launch files, models or references to check, one to a line. Wildcards are expanded.
    required: true
  runtime:
    description: The runtimes to check on, one to a line, such as b9894. By default, each entry's own.
    default: ""
  upgrade-to:
    description: A runtime to upgrade to. Only what that breaks then fails the step.
    default: ""
  no-models:
    description: Whether to judge the files alone, without reading any model.
    default: "false"
  map:
    description: Where to find the models, as FROM=TO, one to a line. TO is a folder or hf:OWNER/REPO.
    default: ""
  strict:
    description: Whether warnings fail the step too.
    default: "false"
  args:
    description: Further arguments, one to a line.
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    - name: Install ggufcheck
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/ggufcheck"
        PATH="$RUNNER_TEMP/ggufcheck/bin:$RUNNER_TEMP/ggufcheck/Scripts:$PATH" pip install --quiet "$GITHUB_ACTION_PATH"

    # The inputs go through variables, so that none is ever read as shell code.
    - name: Check
      shell: bash
      env:
        FILES: ${{ inputs.files }}
        RUNTIMES: ${{ inputs.runtime }}
        UPGRADE_TO: ${{ inputs.upgrade-to }}
        NO_MODELS: ${{ inputs.no-models }}
        MAPS: ${{ inputs.map }}
        STRICT: ${{ inputs.strict }}
        ARGS: ${{ inputs.args }}
      run: |
        IFS=$'\n'
        words=(check --format github)
        for file in $FILES; do words+=("$file"); done
        set -f
        for runtime in $RUNTIMES; do words+=("--runtime=$runtime"); done
        for map in $MAPS; do words+=("--map=$map"); done
        if [ -n "$UPGRADE_TO" ]; then words+=("--upgrade-to=$UPGRADE_TO"); fi
        if [ "$NO_MODELS" = true ]; then words+=(--no-models); fi
        if [ "$STRICT" = true ]; then words+=(--strict); fi
        for word in $ARGS; do words+=("$word"); done
        PATH="$RUNNER_TEMP/ggufcheck/bin:$RUNNER_TEMP/ggufcheck/Scripts:$PATH" ggufcheck "${words[@]}"
