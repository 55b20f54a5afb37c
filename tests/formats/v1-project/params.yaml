studies: [oyallon, montavon]
sweeps:
  grid: {data: stripes, epochs: 2, batch_size: 16, depth: 7, width: 2, grid: {degree: [0.5]},
         cells: [{recipe: paper, steps: 3, nonlinearity: signed_sqrt}]}
  search:
    {data: stripes, epochs: 2, batch_size: 16, depth: 7, width: 2,
     tpe: {trials: 2, space: {learning_rate: {low: 1e-3, high: 0.1, log: true}}}}
montavon: {data: stripes, networks: [cnn], trainings: [target], epochs: 1, learning_rates: [3e-2]}
probes: {oyallon: [knn, svm], models: [knn, collapse]}
data:
  stripes: {path: stripes.npz}
models:
  mine: {model: "mine:build", weights: mine.safetensors, data: stripes}
device: cpu
sweep: {workers: 1, threads: 1}
