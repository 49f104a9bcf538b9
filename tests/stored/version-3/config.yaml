seed: 0
device: cpu
threads:
data: []
policy:
init:
expert: scripted
recovery_m: 6.0
camera:
  width: 16
  height: 16
  hfov_deg: 120.0
  height_m: 1.5
  pitch_deg: 22.0
  forward_m: 0.0
  right_m: 0.0
  crop_bottom: 0
sim:
  suite: standard
  tracks: []
  cars: 256
  conditions:
    gust_rad:
    min_speed_mps:
    max_speed_mps:
    bend_limit_mps2:
    steering_lag_s:
    pitch_error_deg:
    yaw_error_deg:
    mount_error_m:
    worn_share:
    dusk:
    night:
    fog:
    rain:
    shadows:
    posts:
    barriers:
    trees:
    vehicles:
collect:
  frames: 16
  side_cameras_m: 0.5
  noise: 0.0
side_views:
  mode: continuous
  share: 0.7
  offset_m: 0.5
  yaw_rad: 0.1
  label: geometric
  constant: 0.2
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
  head: gaussian
  bins: 51
  shrink: 1
train:
  steps: 20
  batch_size: 64
  learning_rate: 0.004
  weight_decay: 0.01
  validation_share: 0.1
  balance: 0.0
  devices: 1
  precision: auto
  smooth_m: 0.0
dagger:
  rounds: 1
  method: dagger
  frames: 8
  steps: 10
  learning_rate: 0.0015
  afresh: false
  max_aggregate:
  schedule: exponential
  beta: 0.25
  beta_decay: 0.5
  gate: spread
  ask_share: 0.2
  takeover_offset_m: 0.25
  takeover_heading_rad: 0.12
  noise:
  validation_km: 0.2
eval:
  suite:
  km: 0.4
  tracks: []
  laps: 0.03
  pushes: 0
  diagnosis_frames: 0
  video_s: 1.0
  conditions:
    gust_rad:
    min_speed_mps:
    max_speed_mps:
    bend_limit_mps2:
    steering_lag_s:
    pitch_error_deg:
    yaw_error_deg:
    mount_error_m:
    worn_share:
    dusk:
    night:
    fog:
    rain:
    shadows:
    posts:
    barriers:
    trees:
    vehicles:
