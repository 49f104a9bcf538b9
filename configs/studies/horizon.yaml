question: How do errors compound over an episode with no resets?
base:
  sim.suite: calm
  sim.cars: 128
  collect.frames: 12800  # exactly one fleet, so this dataset is a prefix of larger ones
  side_views.mode: none
  train.steps: 1000
  dagger: {rounds: 2, frames: 6400, steps: 700, balance: 0, validation_km: 0.1}
  eval: {km: 20, pushes: 64}
quick:
  train.steps: 400
  dagger: {frames: 2000, steps: 200}
  eval: {km: 5, pushes: 16}
horizon: {steps: 1000, cars: 64, tolerance: 0.05}
arms:
  cloning: {dagger.rounds: 0}
  side-views: {dagger.rounds: 0, side_views.mode: continuous}
  dagger:
