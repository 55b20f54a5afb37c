# Preset `paper`: the papers' own grids, and Oyallon's budget of 120,000 steps per network.
studies: [oyallon, montavon]

sweeps:
  widths:
    data: cifar10
    recipe: paper
    steps: 120000
    validation: 0  # all 50,000 images train, so no winner is picked
    grid:
      data: [cifar10, cifar100]
      width: [16, 32, 64, 128, 256, 512]
    cells:
      - {width: 256, nonlinearity: signed_sqrt}
      - {width: 256, degree: 0}  # not in the paper: the claim on signed_sqrt is judged against it
  degrees:
    data: cifar10
    recipe: paper
    steps: 120000
    validation: 0
    grid:
      width: [32, 128]
      degree: [0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
    cells:
      - {width: 32, degree: 0.1, depth: 25}  # the paper does not give its deeper networks' sizes

# The paper gives the splits and no optimiser settings. The selection split chooses them.
montavon:
  data: mnist
  epochs: 50
  learning_rates: [0.003, 0.01, 0.03, 0.1]
  weight_decays: [0, 5e-4]
  pretraining_epochs: 30

probes:
  oyallon: [knn, svm, contraction, boundary]
  montavon: [kpca]
  svm_c: auto
