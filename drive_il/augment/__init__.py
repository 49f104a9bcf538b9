"""Side views, mirror flips and photometric changes."""
