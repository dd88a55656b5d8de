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
  unfamiliar:  # Distances from the training cases, of which one in a hundred lies further than 1.
    flag_from: 1
    withhold_from: 1.5  # Or null, to withhold none for this.
  external_sites: []  # Held out of all training. Only they can pass the gate.
  feature_table: null  # A table in data/mammo_grade/ that stands in for images.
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
    min_steps: 280
    joint_share: 0.3
    batch: 32
    learning_rate: 0.002
    joint_learning_rate: 0.0005
    lasso_folds: 5
