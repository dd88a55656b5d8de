study: demo  # Registered models are named <study>-<name>, after a task or an endpoint.
tasks: [slide_subtype, ki67, mammo_subtype, mammo_grade]
seed: 0

# Further questions on a task's cases, held-out sites and features. After a change here or in `tasks`, run `mastos sync`.
# endpoints:
#   er: {task: slide_subtype, label: er, classes: [negative, positive]}

# Where work runs. Changing these reruns nothing.
device: auto  # Or cuda, mps or cpu.
workers: null  # The cores to use. By default, all.
scheduler: null  # A Dask scheduler's address, such as tls://head:8786.

slide_subtype:
  title: null  # The question in words, for reports and predictions.
  label: label  # The case table's column that holds each case's class.
  classes: [luminal_a, luminal_b, her2_enriched, tnbc]
  covariates: []  # Columns of the case table, such as [age], that the model uses beside the image.
  decision:  # By default, calls treat all classes evenly. Or name a class, with its sensitivity or its specificity.
    class: null
    sensitivity: null
    specificity: null
    set_coverage: 0.9  # The share of each class's cases whose prediction set is to hold that class.
  unfamiliar: # Distances from the training cases, of which one in a hundred lies further than 1.
    flag_from: 1
    withhold_from: 1.5  # Or null, to withhold none for this.
  external_sites: [west, island]  # Held out of all training. Only they can pass the gate.
  split:
    folds: 5
    keep_whole: patient  # Or site: what no two folds share.
    hold_out_from: null  # With one site only: hold out patients first seen from, say, "2024-02-01" (in quotes).
    patient_ids_per_site: false  # True if each site numbers its own patients.
    mix_label_rules: false
  cross_site:
    cohorts: {}  # Sites to merge in the cross-site study, as name: [site, site].
  encoder:
    name: resnet50.tv_in1k  # Or a foundation model such as virchow2, a timm name, hf-hub:OWNER/NAME, or a folder.
    recipe: auto  # For a folder: the foundation model that it holds, or none.
    layer: auto
    options: {}
    precision: fp32  # Or int8, which is faster on a CPU.
  tiles:
    mpp: 0.5
    size_px: null  # 256, or what the encoder's recipe asks for.
    min_tissue: 0.25
    stain: none  # Or macenko.
  model:
    architecture: blend  # Or one aggregator by itself, such as transformer, or clam_sb, the paper's method.
    candidates: [linear_probe, kernel_probe, tile_kernel_probe, witness_probe, clam_sb]  # Those of the blend.
    options: {}  # A plug-in aggregator's own settings.
    shrink_sites: null  # null is true, but false for CLAM or mean_pool by itself.
    width: null  # null is 128, but 512 for CLAM or mean_pool by itself.
    attention_width: null  # Likewise 64 or 256.
    dropout: 0.25
    features_a_step: 256
    tiles_a_step: 2048
    bags_a_step: 16
    tile_dropout: 0.25
    clustered_tiles: 8
    bag_weight: 0.7
    focal_gamma: 2
    learning_rate: 0.0001
    weight_decay: 0.00001
    min_steps: 200  # 1500 by default, and 200 in the demo.
    max_epochs: 10  # 200 by default, and 10 in the demo.
    patience: 10
  explain:
    top_tiles: 8

ki67:
  title: null  # The question in words, for reports and predictions.
  external_sites: [west, island]  # Held out of all training. Only they can pass the gate.
  split:
    folds: 2  # 5 by default, and 2 in the demo.
    keep_whole: patient  # Or site: what no two folds share.
    hold_out_from: null  # With one site only: hold out patients first seen from, say, "2024-02-01" (in quotes).
    patient_ids_per_site: false  # True if each site numbers its own patients.
  model: single_pass  # Or cascade, or deconvolution, which needs no training.
  score:
    readers_scored: global  # Or hot_spot: how your pathologists scored. The model is scored alike.
    hot_spot_cells: 500
  unfamiliar:         # Distances of a slide's stain from the training slides', of which one in a hundred lies further than 1.
    flag_from: 2
    withhold_from: null
  windows:
    size_um: 512
    overlap_um: 75
    sampling_margin: null  # In points, such as 1: count only until the global score is known that well.
  single_pass:
    backbone: resnet18.a1_in1k
    mpp: 0.5
    steps: 80  # By default null, which follows the annotated area. 80 in the demo.
    batch: 4
    crop_px: 96  # 176 by default, and 96 in the demo.
    learning_rate: 0.004
    precision: int8  # On a CPU. Or fp32.
  cascade:
    preset: small  # Or paper, for a GPU.
    knet:  # Each network takes what differs from the preset.
      steps: 70  # By default null, which follows the annotated area. 70, 300 and 80 in the demo.
    scnet:
      steps: 300
    psvit:
      steps: 80
  deconvolution:
    nucleus_threshold: 0.04
    dab_threshold: 0.2
    min_area_um2: 10
    max_area_um2: 400
  explain:
    match_um: 2.5

mammo_subtype:
  title: null  # The question in words, for reports and predictions.
  label: label  # The case table's column that holds each case's class.
  classes: [luminal_a, luminal_b, her2_enriched, tnbc]
  covariates: []  # Columns of the case table, such as [age], that the model uses beside the image.
  decision:  # By default, calls treat all classes evenly. Or name a class, with its sensitivity or its specificity.
    class: null
    sensitivity: null
    specificity: null
    set_coverage: 0.9  # The share of each class's cases whose prediction set is to hold that class.
  unfamiliar: # Distances from the training cases, of which one in a hundred lies further than 1.
    flag_from: 1
    withhold_from: 1.5  # Or null, to withhold none for this.
  external_sites: [west, island]  # Held out of all training. Only they can pass the gate.
  feature_table: null  # A table in data/mammo_subtype/ that stands in for images.
  split:
    folds: 5
    keep_whole: patient  # Or site: what no two folds share.
    hold_out_from: null  # With one site only: hold out patients first seen from, say, "2024-02-01" (in quotes).
    patient_ids_per_site: false  # True if each site numbers its own patients.
    mix_label_rules: false
  cross_site:
    cohorts: {}  # Sites to merge in the cross-site study, as name: [site, site].
  features:
    segmentation:
      method: contour  # Or region_growing, or ellipse.
      max_diff: 0.15
      seed_reach_mm: 25
    radiomics:
      pixel_mm: 0.2
      bins: 32
      wavelets: false
    margin: true
    perturbation_mm: null  # 0.5, say, turns on the stability filter.
  method: radiomics  # Classifiers on the features, set under `model`. Or fusion, which joins a CNN to them.
  model:
    classifiers: [svm, naive_bayes, logistic, random_forest]
    blend: true
    inner_folds: 5
    max_correlation: 0.8
    lasso_folds: 10
    smote: true
    svm_kernels: [linear, sigmoid, radial]
    svm_costs: [0.01, 0.1, 1, 10]
    logistic_costs: [0.001, 0.003, 0.01, 0.03, 0.1, 1]
    trees: 200
    min_stability: 0.75
  fusion:
    backbone: resnet18.a1_in1k  # Any timm model: a name, hf-hub:OWNER/NAME, or a folder.
    coarsest_stride: 16
    crop:
      pixel_mm: 0.5
      side_px: 96
    epochs: 9
    min_steps: 280
    joint_share: 0.3
    batch: 32
    learning_rate: 0.002
    joint_learning_rate: 0.0005
    lasso_folds: 5

mammo_grade:
  title: null  # The question in words, for reports and predictions.
  label: label  # The case table's column that holds each case's class.
  classes: [grade_2, grade_3]  # Other grades are left out and counted.
  covariates: []  # Columns of the case table, such as [age], that the model uses beside the image.
  decision:  # By default, calls treat all classes evenly. Or name a class, with its sensitivity or its specificity.
    class: null
    sensitivity: null
    specificity: null
    set_coverage: 0.9  # The share of each class's cases whose prediction set is to hold that class.
  unfamiliar: # Distances from the training cases, of which one in a hundred lies further than 1.
    flag_from: 1
    withhold_from: 1.5  # Or null, to withhold none for this.
  external_sites: [west, island]  # Held out of all training. Only they can pass the gate.
  feature_table: null  # A table in data/mammo_grade/ that stands in for images.
  split:
    folds: 3  # 5 by default, and 3 in the demo.
    keep_whole: patient  # Or site: what no two folds share.
    hold_out_from: null  # With one site only: hold out patients first seen from, say, "2024-02-01" (in quotes).
    patient_ids_per_site: false  # True if each site numbers its own patients.
    mix_label_rules: false
  cross_site:
    cohorts: {}  # Sites to merge in the cross-site study, as name: [site, site].
  features:
    segmentation:
      method: contour  # Or region_growing, or ellipse.
      max_diff: 0.15
      seed_reach_mm: 25
    radiomics:
      pixel_mm: 0.2
      bins: 32
      wavelets: true
    margin: true
    perturbation_mm: null  # 0.5, say, turns on the stability filter.
  method: fusion  # A CNN joined with the features. Or radiomics: classifiers on them alone, set under `model`.
  model:
    classifiers: [svm, naive_bayes, logistic, random_forest]
    blend: true
    inner_folds: 5
    max_correlation: 0.8
    lasso_folds: 10
    smote: true
    svm_kernels: [linear, sigmoid, radial]
    svm_costs: [0.01, 0.1, 1, 10]
    logistic_costs: [0.001, 0.003, 0.01, 0.03, 0.1, 1]
    trees: 200
    min_stability: 0.75
  fusion:
    backbone: resnet18.a1_in1k  # Any timm model: a name, hf-hub:OWNER/NAME, or a folder.
    coarsest_stride: 16
    crop:
      pixel_mm: 0.5
      side_px: 96
    epochs: 9
    min_steps: 50  # 280 by default, and 50 in the demo.
    joint_share: 0.3
    batch: 12  # 32 by default, and 12 in the demo.
    learning_rate: 0.002
    joint_learning_rate: 0.0005
    lasso_folds: 5
