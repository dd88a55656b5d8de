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
  unfamiliar:  # Distances from the training cases, of which one in a hundred lies further than 1.
    flag_from: 1
    withhold_from: 1.5  # Or null, to withhold none for this.
  external_sites: []  # Held out of all training. Only they can pass the gate.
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
    budget: null  # The most tiles to read of a slide. null reads all.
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
    min_steps: 1500
    max_epochs: 200
    patience: 10
  explain:
    top_tiles: 8
