question: What helps on this recording?
needs_data: true
arms:
  centre: {side_views.mode: none}
  synthesized:
  real: {side_views.mode: recorded}
  both: {side_views.mode: both}
  balanced: {train.balance: 1}
  uncorrected: {side_views.label: uncorrected}
contrasts:
  - [synthesized, centre]
  - [real, synthesized]
  - [both, synthesized]
  - [balanced, synthesized]
  - [uncorrected, synthesized]
