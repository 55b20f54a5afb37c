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
