# Preset `cpu`: both studies on full CIFAR-10 and MNIST, within reach of two cores.
studies: [oyallon, montavon]

sweeps:
  short:
    data: cifar10
    recipe: fast
    epochs: 4
    validation: 0  # all 50,000 images train, so no winner is picked
    width: 16
    grid:
      degree: [0, 0.125, 0.25, 0.625, 0.75, 1]
    cells:
      - {width: 8}
      - {width: 32}
      - {nonlinearity: signed_sqrt}
      - {degree: 0.125, depth: 19}
      - {seed: 1}
  long:
    data: cifar10
    recipe: fast
    epochs: 14
    validation: 0
    width: 32

montavon:
  data: mnist
  epochs: 8
  learning_rates: [0.03, 0.1]
  pretraining_epochs: 4

probes:
  oyallon: [knn, svm, contraction, boundary]
  montavon: [kpca]
  svm_c: 1
