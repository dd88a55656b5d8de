# It does nothing until the repository variable MASTOS_RESULTS names a folder on the self-hosted runner, which holds:
#   <name>/<date>/      what `mastos predict NAME` wrote. The folders' names must sort from oldest to newest.
#   <name>/labels.csv   any labels or readers' scores that came later, or labels.xlsx.
# The page and any error stay there, in <name>/monitor/. The other variables and the gate's secrets are model-gate.yml's.
name: Monitor

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

env:
  AWS_EC2_METADATA_DISABLED: "true"
  DVC_NO_ANALYTICS: "1"
  MASTOS_INSTALL: ${{ vars.MASTOS_INSTALL }}
  MASTOS_RESULTS: ${{ vars.MASTOS_RESULTS }}
  MLFLOW_TRACKING_URI: ${{ vars.MLFLOW_TRACKING_URI }}

jobs:
  monitor:
    if: vars.MASTOS_RESULTS != ''
    runs-on: self-hosted
    concurrency:
      group: monitor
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
      - name: Monitor each champion that has results
        env:
          MLFLOW_TRACKING_USERNAME: ${{ secrets.MLFLOW_GATE_USERNAME }}
          MLFLOW_TRACKING_PASSWORD: ${{ secrets.MLFLOW_GATE_PASSWORD }}
          MLFLOW_TRACKING_TOKEN: ${{ secrets.MLFLOW_GATE_TOKEN }}
        # The summary holds aggregates only. Error messages and folders' names can name patients, so they stay on the
        # runner. A job that watched nothing fails, or a share that is not mounted would look like a quiet month.
        run: |
          shopt -s nullglob
          watched=0 failed=0
          for place in "$MASTOS_RESULTS"/*/; do
            name=$(basename "$place") tables=("$place"*/predictions.csv) labels=()
            if [ ! -f "validation/policies/$name.yaml" ] || [ "${#tables[@]}" = 0 ]; then continue; fi
            for table in "$place"labels.csv "$place"labels.xlsx; do
              if [ -f "$table" ]; then labels+=(--labels "$table"); fi
            done
            mkdir -p "$place/monitor"
            watched=1 code=0
            mastos monitor "$name" "${tables[@]%/predictions.csv}" "${labels[@]}" --out "$place/monitor" \
              --summary "$GITHUB_STEP_SUMMARY" > "$place/monitor/monitor.log" 2>&1 || code=$?
            if [ "$code" -gt 1 ]; then echo "$name was not monitored." | tee -a "$GITHUB_STEP_SUMMARY"; fi
            if [ "$code" != 0 ]; then
              echo "See $name/monitor/ in MASTOS_RESULTS on the runner."
              failed=1
            fi
          done
          if [ "$watched" = 0 ]; then echo "MASTOS_RESULTS holds no results of this study's models."; exit 1; fi
          exit "$failed"
