# A run that is sized for an env of under 100 frames/s. `make metadrive` uses it.
seed: 1
sim:
  episode_steps: 250  # each episode is on a new map
  conditions: {gust_rad: 0.1}  # in DAgger and validation
collect:
  frames: 8000
train:
  steps: 2000
dagger:
  rounds: 1
  frames: 8000
  steps: 1200
  validation_km: 2
eval:
  km: 20
  conditions: {gust_rad: 0}
