question: Does querying the expert only where the learner is uncertain match DAgger, with half the labels?
base:
  recovery_m: 7
  sim.suite: hard
  collect.frames: 8000
  side_views.mode: none
  train.steps: 1000
  dagger: {rounds: 2, frames: 16000, steps: 1500, balance: 0, validation_km: 0.1}
  eval.km: 60
quick:
  collect.frames: 2000
  train.steps: 400
  dagger: {frames: 4000, steps: 200}
  eval: {km: 5, pushes: 16}
seeds: 3
arms:  # 0.375x halves the total label count, including the demonstrations
  dagger:
  dagger-half: {dagger.frames: 0.375x}
  gated-half: {dagger: {method: gated, frames: 0.375x}}
  random-half: {dagger: {method: gated, frames: 0.375x, gate: random}}
contrasts:
  - [gated-half, dagger]
  - [gated-half, dagger-half]
  - [gated-half, random-half]
