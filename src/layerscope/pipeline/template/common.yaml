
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
