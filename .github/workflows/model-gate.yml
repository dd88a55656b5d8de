# Repository variables, which a pull request cannot change:
#   MASTOS_INSTALL       a pinned wheel or git URL of Mastos, for pip. Mastos's own repository needs none.
#   MASTOS_DATA          "synthetic" to run the demo on hosted runners. Anything else means patient data.
#   MLFLOW_TRACKING_URI  the team's MLflow server.
# Give the environment "promotion" required reviewers.
name: Model gate

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  AWS_EC2_METADATA_DISABLED: "true"
  DVC_NO_ANALYTICS: "1"
  MASTOS_DATA: ${{ vars.MASTOS_DATA }}
  MASTOS_INSTALL: ${{ vars.MASTOS_INSTALL }}
  MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}

jobs:
  gate:
    # Patient data is only ever on the team's own runner, and a fork's code never gets there.
    if: >-
      github.event_name == 'pull_request' &&
      (vars.MASTOS_DATA == 'synthetic' || github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: ${{ vars.MASTOS_DATA == 'synthetic' && 'ubuntu-latest' || 'self-hosted' }}
    concurrency:
      group: gate-${{ github.ref }}
      cancel-in-progress: true
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Mastos
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          if [ -f constraints.txt ]; then export PIP_CONSTRAINT=constraints.txt; fi
          "$RUNNER_TEMP/venv/bin/pip" install --quiet "${MASTOS_INSTALL:-.}"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - name: Pull and reproduce
        # Error messages can name patients, so they stay on the runner.
        run: |
          if [ "$MASTOS_DATA" = synthetic ]; then mastos demo; else dvc pull --quiet --with-deps dvc.yaml; fi
          mkdir -p outputs
          dvc repro > outputs/repro.log 2>&1 || { echo "See outputs/repro.log on the runner."; exit 1; }
      - name: Summarise the metric changes
        run: dvc metrics diff --md "$BASE" >> "$GITHUB_STEP_SUMMARY"
      - name: Install the base branch's harness
        if: vars.MASTOS_INSTALL == ''
        run: |
          mkdir "$RUNNER_TEMP/base"
          git archive "$BASE" | tar -x -C "$RUNNER_TEMP/base"
          pip install --quiet --no-deps --force-reinstall "$RUNNER_TEMP/base"
      - name: Gate, by the base branch's policy and external sites
        env:
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_GATE_TOKEN }}
        run: |
          mastos gate --base "$BASE" --summary "$GITHUB_STEP_SUMMARY" 2> outputs/gate.log ||
            { echo "Not passed. Errors, if any, are in outputs/gate.log on the runner."; exit 1; }

  promote:
    if: github.event_name == 'push' && (vars.MASTOS_DATA != 'synthetic' || vars.MLFLOW_TRACKING_URI != '')
    runs-on: ${{ vars.MASTOS_DATA == 'synthetic' && 'ubuntu-latest' || 'self-hosted' }}
    environment: promotion
    concurrency:
      group: promotion
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install Mastos
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          if [ -f constraints.txt ]; then export PIP_CONSTRAINT=constraints.txt; fi
          "$RUNNER_TEMP/venv/bin/pip" install --quiet "${MASTOS_INSTALL:-.}"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - name: Pull, reproduce and push
        # The next candidate will need this model's development manifest from the remote.
        run: |
          if [ "$MASTOS_DATA" = synthetic ]; then mastos demo; else dvc pull --quiet --with-deps dvc.yaml; fi
          mkdir -p outputs
          dvc repro > outputs/repro.log 2>&1 || { echo "See outputs/repro.log on the runner."; exit 1; }
          git diff --quiet -- '*dvc.lock' || { echo "The committed results are stale. Reproduce and commit them."; exit 1; }
          dvc push --quiet
      - name: Promote
        env:
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_PROMOTION_TOKEN }}
        run: |
          mastos promote --summary "$GITHUB_STEP_SUMMARY" 2> outputs/gate.log ||
            { echo "Not promoted. Errors, if any, are in outputs/gate.log on the runner."; exit 1; }
