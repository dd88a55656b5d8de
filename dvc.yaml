# `dvc repro` starts here, and reaches each task's pipeline through its outputs.
stages:
  gate:
    foreach: ${tasks}
    do:
      cmd: mastos stage ${item} gate
      params: [study]
      deps:
        - outputs/${item}/fingerprints/gate.json
        - outputs/${item}/predictions.csv
        - outputs/${item}/model
        - outputs/${item}/analysis.json
        - outputs/${item}/manifests
        - outputs/${item}/features/development.csv
        - outputs/${item}/features/external.csv
        - validation/policies/${item}.yaml
      outs:
        - outputs/${item}/verdict.json
        - outputs/${item}/report.html
        - outputs/${item}/summary.md
        - outputs/${item}/looks.json:
            persist: true
        - outputs/${item}/plots
      metrics:
        - outputs/${item}/metrics.json
