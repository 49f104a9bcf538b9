"""The camera: one cooperative kernel, in `frame.py`, draws a frame on either device."""
