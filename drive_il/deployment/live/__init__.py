"""Driving other programs' simulators in real time, over their network protocols."""
