"""Datasets: the on-disk format, preprocessing, aggregation and the validation split."""
