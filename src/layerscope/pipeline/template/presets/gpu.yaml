# Preset `gpu`: the papers' grids with the fast recipe, for one large GPU.
studies: [oyallon, montavon]

sweeps:
  widths:
    data: cifar10
    recipe: fast
    epochs: 50
    batch_size: 512
    validation: 0  # all 50,000 images train, so no winner is picked
    grid:
      data: [cifar10, cifar100]
      width: [16, 32, 64, 128, 256, 512]
    cells:
      - {width: 256, nonlinearity: signed_sqrt}
      - {width: 256, degree: 0}
  degrees:
    data: cifar10
    recipe: fast
    epochs: 50
    batch_size: 512
    validation: 0
    grid:
      width: [32, 128]
      degree: [0, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1]
    cells:
      - {width: 32, degree: 0.1, depth: 25}

montavon:
  data: mnist
  epochs: 20
  learning_rates: [0.01, 0.03, 0.1]
  weight_decays: [0, 5e-4]
  pretraining_epochs: 10

probes:
  oyallon: [knn, svm, contraction, boundary]
  montavon: [kpca]
  svm_c: 1
