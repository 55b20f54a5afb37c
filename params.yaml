# Preset `quick`: both studies in small, on the 5,000 digits that need no download.
studies: [oyallon, montavon]

sweeps:
  digits:
    data: mnist5k
    recipe: fast
    epochs: 7
    batch_size: 32
    validation: 0.1
    width: 8
    grid:
      degree: [0, 0.5, 0.75, 1]
    cells:
      - {width: 4}
      - {width: 16}

montavon:
  data: mnist5k
  epochs: 6
  learning_rates: [0.03]
  pretraining_epochs: 5

probes:
  oyallon: [knn, svm, contraction, boundary]
  montavon: [kpca]
  svm_c: 1

# `layerscope preset` keeps the sections below as you set them.

# Where data sets are. A built-in set with no path is downloaded.
#   cifar10: {path: ~/datasets/cifar10}
#   leaves: {path: data/leaves, size: 32}    # class folders of images, or an .npz
data: {}

# Your own models, to probe on any of those data sets.
#   resnet: {model: "timm:resnet18.a1_in1k", data: cifar10}
models: {}

device: auto  # auto, cpu or cuda

sweep:
  workers: 1       # trials that run at once
  threads: null    # per trial; null shares the cores among the workers
  scheduler: null  # the address of a Dask scheduler
