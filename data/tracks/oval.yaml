# Two straights and two half circles. Lengths and radii are those of the road's middle line.
lanes: 2
lane_width_m: 4
segments:
  - {straight_m: 80}
  - {left_deg: 180, radius_m: 25}
  - {straight_m: 80}
  - {left_deg: 180, radius_m: 25}
