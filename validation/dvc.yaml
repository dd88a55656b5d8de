# Not part of plain `dvc repro`. Run it with `dvc repro validation/dvc.yaml`.
vars:
  - ../params.yaml

stages:
  cross_site:
    foreach: ${tasks}
    do:
      wdir: ..
      cmd: mastos stage ${item} cross_site
      params:
        - seed
        - ${item}
      deps:
        - outputs/${item}/fingerprints/cross_site.json
        - outputs/${item}/manifests
        - outputs/${item}/features/development.csv
        - outputs/${item}/features/external.csv
      outs:
        # Uncached, or `dvc pull` would fail wherever this stage has not been run.
        - outputs/${item}/cross_site:
            cache: false
