question: What is side-camera recovery data worth in MetaDrive?
base:
  sim.episode_steps: 250
  collect.frames: 3000
  side_views.mode: fixed
  augment: {flip: false, photometric_share: 0}
  train.steps: 800
  dagger: {rounds: 0, validation_km: 0.01}
  eval: {km: 2, conditions: {gust_rad: 0.1}}
seeds: 3
arms:
  centre: {side_views.mode: none}
  synthesized:
  rendered: {side_views.mode: recorded}
contrasts:
  - [synthesized, centre]
  - [rendered, centre]
  - [synthesized, rendered]
