# A short trial run: fewer frames, gradient steps and evaluation kilometres than the default.
collect:
  frames: 8000
train:
  steps: 500
dagger:
  rounds: 1
  frames: 4000
  steps: 250
  validation_km: 3
eval:
  km: 10
  laps: 1
  video_s: 10
