"""Policy diagnostics: distribution shift, recovery, warp cheating and saliency."""
