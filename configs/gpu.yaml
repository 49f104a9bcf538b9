# The `hard` config scaled up for a GPU, without further tuning. It needs about 40 GB of disk.
recovery_m: 7
camera:
  width: 200
  height: 66
  hfov_deg: 135
  pitch_deg: 26
sim:
  suite: hard
  cars: 4096
  conditions:
    gust_rad: 0.15
    rain: 0.5
    night: 0.4
    shadows: 0.8
    worn_share: 0.7
collect:
  frames: 409600
side_views:
  offset_m: 0.6
  yaw_rad: 0.05
network:
  backbone: medium
train:
  optimizer: adamw
  steps: 20000
  batch_size: 512
dagger:
  method: gated
  ask_share: 0.125
  rounds: 3
  frames: 204800
  steps: 10000
  learning_rate: 0.002
  balance: 0
  beta: 0
  validation_km: 500
eval:
  suite: hard
  km: 5000
