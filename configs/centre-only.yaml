# The baseline: the default config, with centre frames only and no DAgger.
side_views:
  mode: none
dagger:
  rounds: 0
