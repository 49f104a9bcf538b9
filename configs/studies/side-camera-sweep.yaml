question: Which lateral offset, recovery distance and batch fraction of side views drive best?
base:
  side_views.mode: fixed
  augment: {flip: false, photometric_share: 0}
  collect.frames: 12800
  train.steps: 1200
  dagger: {rounds: 0, validation_km: 0.1}
  eval: {km: 20, pushes: 64}
quick:
  train.steps: 500
  eval: {km: 5, pushes: 16}
grid:
  - side_views.offset_m: [0.4, 0.8, 1.2]
    recovery_m: [4, 6, 12]
  - side_views.share: [0.1, 0.4, 0.9]  # the grid above has 0.7
contrasts:
  - ["side_views.offset_m=0.8, recovery_m=12", &default "side_views.offset_m=0.8, recovery_m=6"]
  - ["side_views.offset_m=0.8, recovery_m=4", *default]
  - ["side_views.offset_m=0.4, recovery_m=6", *default]
  - ["side_views.offset_m=1.2, recovery_m=6", *default]
  - [side_views.share=0.1, *default]
  - [side_views.share=0.4, *default]
  - [side_views.share=0.9, *default]
