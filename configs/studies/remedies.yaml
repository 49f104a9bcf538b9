question: For the same labels and gradient steps, which remedy for distribution shift drives best?
base:
  recovery_m: 7
  sim.suite: hard
  sim.cars: 128
  collect.frames: 12800  # exactly one fleet, so this dataset is a prefix of larger ones
  side_views.mode: none
  train.steps: 1200
  dagger: {rounds: 2, frames: 6400, steps: 1000, balance: 0, validation_km: 1}
  eval: {km: 30, pushes: 64}
quick:
  train.steps: 400
  dagger: {frames: 2000, steps: 200}
  eval: {km: 5, pushes: 16}
arms:
  centre: {dagger.rounds: 0}
  larger-model: {dagger.rounds: 0, network.backbone: medium}
  more-demos: {dagger.rounds: 0, collect.frames: 4x}
  noisy-expert: {dagger.method: noisy-expert}
  side-views: {dagger.rounds: 0, side_views.mode: continuous}
  dagger:
  takeover: {dagger.method: takeover}
  gated: {dagger.method: gated}
  side-views-dagger: {side_views.mode: continuous}
contrasts:
  - [dagger, centre]
  - [side-views, centre]
  - [larger-model, centre]
  - [more-demos, centre]
  - [noisy-expert, dagger]
  - [takeover, dagger]
  - [gated, dagger]
  - [side-views-dagger, dagger]
