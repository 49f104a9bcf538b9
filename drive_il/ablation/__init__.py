"""Ablation studies: arms × seeds, run locally or on a cluster, with statistics and a report."""
