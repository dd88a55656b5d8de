# A check passes only when its whole 95% interval clears the bar.
min_patients: 30
min_coverage: 0.95
champion_margin: 0.05
checks:
  - {check: auroc, at_least: 0.70}
  - {check: auroc, within: site, at_least: 0.65}
  - {check: auroc, by: site, at_least: 0.60}
