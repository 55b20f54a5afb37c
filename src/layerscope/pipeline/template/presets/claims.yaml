# Preset `claims`: every claim of both papers, with networks that a GPU trains in minutes.
studies: [oyallon, montavon]

sweeps:
  tenth:  # of the paper's 307 epochs
    data: cifar10
    recipe: fast
    epochs: 30
    batch_size: 256
    validation: 0  # all 50,000 images train, so no winner is picked
    width: 32
    grid:
      degree: [0, 0.125, 0.625, 0.75, 1]
    cells:
      - {degree: 0.125, depth: 25}
      - {width: 16}
      - {width: 64}
      - {width: 64, degree: 0}
      - {width: 64, nonlinearity: signed_sqrt}
      - {data: cifar100, width: 16}
      - {data: cifar100, width: 32}
      - {data: cifar100, width: 64}
  repeats:
    data: cifar10
    recipe: fast
    epochs: 4
    validation: 0
    width: 16
    grid:
      degree: [0.625, 0.75, 1]
    seeds: [0, 1, 2]
  twentieth:  # of the paper's steps, with its own recipe
    data: cifar10
    recipe: paper
    steps: 6000
    validation: 0
    width: 32

montavon:
  data: mnist
  epochs: 8
  learning_rates: [0.03, 0.1]
  weight_decays: [0, 5e-4]
  pretraining_epochs: 4

probes:
  oyallon: [knn, svm, contraction, boundary]
  montavon: [kpca]
  svm_c: 1
