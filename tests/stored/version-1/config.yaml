seed: 0
device: cpu
threads:
data: []
policy:
recovery_m: 6.0
camera:
  width: 32
  height: 16
  hfov_deg: 120.0
  height_m: 1.5
  pitch_deg: 22.0
  forward_m: 0.0
  right_m: 0.0
sim:
  suite: standard
  tracks: []
  cars: 256
collect:
  frames: 24
side_views:
  mode: continuous
  share: 0.7
  offset_m: 0.8
  yaw_rad: 0.1
augment:
  flip: true
  photometric_share: 0.25
  photometric:
  - name: RandomBrightnessContrast
    args:
      p: 0.5
  - name: RandomGamma
    args:
      gamma_limit:
      - 70
      - 140
      p: 0.5
  - name: RGBShift
    args:
      p: 0.5
network:
  backbone: small
train:
  steps: 20
  batch_size: 64
  learning_rate: 0.004
  weight_decay: 0.01
  validation_share: 0.1
dagger:
  rounds: 1
  frames: 16
  steps: 10
  learning_rate: 0.0015
  beta: 0.25
  beta_decay: 0.5
  validation_km: 0.2
eval:
  suite:
  km: 0.4
  tracks: []
  laps: 0.03
  video_s: 1.0
