ki67:
  title: null  # The question in words, for reports and predictions.
  external_sites: []  # Held out of all training. Only they can pass the gate.
  split:
    folds: 5
    keep_whole: patient  # Or site: what no two folds share.
    hold_out_from: null  # With one site only: hold out patients first seen from, say, "2024-02-01" (in quotes).
    patient_ids_per_site: false  # True if each site numbers its own patients.
  model: single_pass  # Or cascade, or deconvolution, which needs no training.
  score:
    readers_scored: global  # Or hot_spot or weighted: how your pathologists scored. The model is scored alike.
    hot_spot_cells: 500
  unfamiliar:  # Distances of a slide's stain from the training slides', of which one in a hundred lies further than 1.
    flag_from: 2
    withhold_from: null
  windows:
    size_um: 512
    overlap_um: 75
    sampling_margin: null  # In points, such as 1: count only until the global score is known that well.
  single_pass:
    backbone: resnet18.a1_in1k
    mpp: 0.5
    steps: null  # By default it follows the annotated area.
    batch: 4
    crop_px: 176
    learning_rate: 0.004
    precision: int8  # On a CPU. Or fp32.
  cascade:
    preset: small  # Or paper, for a GPU.
    knet:  # Each network takes what differs from the preset.
      steps: null  # By default it follows the annotated area.
    scnet:
      steps: null
    psvit:
      steps: null
  deconvolution:
    nucleus_threshold: 0.04
    dab_threshold: 0.2
    min_area_um2: 10
    max_area_um2: 400
  explain:
    match_um: 2.5
