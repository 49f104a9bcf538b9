question: In scenes with objects above the ground plane, are synthesized side views as good as true ones?
base:
  recovery_m: 7
  sim.suite: hard
  side_views.mode: fixed
  augment: {flip: false, photometric_share: 0}
  train.steps: 3200
  dagger: {rounds: 0, validation_km: 0.1}
  eval: {km: 30, pushes: 64}
quick:
  train.steps: 500
  eval: {km: 5, pushes: 16}
arms:
  centre: {side_views.mode: none}
  flip-photometric: {side_views.mode: none, augment.flip: true, augment.photometric_share: 0.25}
  synthesized:
  continuous: {side_views.mode: continuous}
  rendered: {side_views.mode: recorded}
  constant: {side_views.label: constant}
  uncorrected: {side_views.label: uncorrected}
  wrong-sign: {side_views.label: wrong-sign}
contrasts:
  - [synthesized, rendered]
  - [synthesized, centre]
  - [flip-photometric, centre]
  - [continuous, synthesized]
  - [constant, synthesized]
  - [uncorrected, synthesized]
  - [wrong-sign, synthesized]
