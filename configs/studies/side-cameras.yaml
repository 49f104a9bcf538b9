question: What is side-camera recovery data worth?
base:
  side_views.mode: fixed
  augment: {flip: false, photometric_share: 0}
  dagger: {rounds: 0, validation_km: 0.1}
  eval.km: 40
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
  - [synthesized, centre]
  - [flip-photometric, centre]
  - [continuous, synthesized]
  - [synthesized, rendered]
  - [constant, synthesized]
  - [uncorrected, synthesized]
  - [wrong-sign, synthesized]
