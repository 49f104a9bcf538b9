"""Collecting labelled frames: demonstrations, DAgger rollouts, gates and takeover."""
