# One narrow lane, clockwise, with a chicane on the back straight.
lanes: 1
lane_width_m: 3.5
segments:
  - {straight_m: 100}
  - {right_deg: 180, radius_m: 30}
  - {straight_m: 26}
  - {right_deg: 90, radius_m: 12}
  - {left_deg: 180, radius_m: 12}
  - {right_deg: 90, radius_m: 12}
  - {straight_m: 26}
  - {right_deg: 180, radius_m: 30}
