# Trains and evaluates on the hard suite. It needs about 6 GB of disk.
recovery_m: 7  # with steering lag, 6 m is close to oscillation at 18 m/s
camera:  # wide, to keep the inner edge of a tight bend in view
  width: 160
  hfov_deg: 135
  pitch_deg: 26
sim:
  suite: hard
  conditions:  # above the suite's values, because these cause most failures
    gust_rad: 0.15
    rain: 0.5
    night: 0.4
    shadows: 0.8
    worn_share: 0.7
collect:
  frames: 102400
side_views:  # smaller than the default, so that fewer input pixels are masked
  offset_m: 0.6
  yaw_rad: 0.05
network:
  backbone: medium
train:
  optimizer: adamw
  steps: 8000
dagger:
  method: gated
  ask_share: 0.125
  rounds: 3
  frames: 51200
  steps: 8000
  learning_rate: 0.002
  balance: 0
  beta: 0
  validation_km: 32
eval:
  suite: hard
  km: 500
