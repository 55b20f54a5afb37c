# Stages keep their work per trial, so one that reruns computes only what is new.
# `check` hashes layerscope and your own data and models into results/stamps, for DVC to watch.
stages:
  check:
    cmd: python -m layerscope.stages.check
    always_changed: true
    outs:
      - results/stamps: {persist: true}

  data:
    cmd: python -m layerscope.stages.data
    deps: [results/stamps/data.json]
    outs:
      - data/prepared: {persist: true}

  sweep:
    cmd: python -m layerscope.stages.sweep
    deps: [results/stamps/sweep.json, data/prepared]
    params: [studies, sweeps]
    outs:
      - results/sweep: {persist: true}

  train:
    cmd: python -m layerscope.stages.train
    deps: [results/stamps/train.json, data/prepared]
    params: [studies, montavon]
    outs:
      - results/train: {persist: true}

  features:
    cmd: python -m layerscope.stages.features
    deps: [results/stamps/features.json, data/prepared, results/sweep, results/train]
    params: [models]
    outs:
      - results/features: {persist: true}

  probes:
    cmd: python -m layerscope.stages.probes
    deps:
      [results/stamps/probes.json, data/prepared, results/sweep, results/train, results/features]
    params: [probes]
    outs:
      - results/probes: {persist: true}

  track:
    cmd: python -m layerscope.stages.track
    always_changed: true
    deps: [results/sweep, results/train, results/probes]
    outs: [results/tracked.json]

  report:
    cmd: python -m layerscope.stages.report
    deps: [results/stamps/report.json, results/tracked.json]
    outs:
      - reports/report.html
      - reports/figures
      - reports/plots
      - reports/metrics.json
      - reports/runs.csv
      - reports/verdicts.json
      - reports/covers.json

metrics: [reports/metrics.json]

plots:
  - Accuracy against degree:
      template: scatter
      x: degree
      y: {reports/plots/accuracy.csv: test_accuracy}
  - Accuracy against width:
      template: scatter
      x: width
      y: {reports/plots/accuracy.csv: test_accuracy}
  - 1-NN and SVM accuracy by layer:
      template: scatter
      x: layer
      y: {reports/plots/depth.csv: [nn_accuracy, svm_accuracy]}
  - e(16) by layer:
      template: scatter
      x: layer
      y: {reports/plots/depth.csv: kpca_error_16}
