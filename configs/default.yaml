# The main settings, at their defaults. `drive-il run --help` lists every setting.
collect:
  frames: 24000
side_views:
  mode: continuous
  share: 0.7
  offset_m: 0.8
  yaw_rad: 0.1
augment:
  flip: true
  photometric_share: 0.25
  photometric:  # any of albumentations' image-only transforms, in order
    - {name: RandomBrightnessContrast, args: {p: 0.5}}
    - {name: RandomGamma, args: {gamma_limit: [70, 140], p: 0.5}}
    - {name: RGBShift, args: {p: 0.5}}
train:
  optimizer: muon
  steps: 1200
dagger:
  rounds: 2
  frames: 25600
  steps: 700
  balance: 0.6  # tight bends are rare, and most failures occur in them
