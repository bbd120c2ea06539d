"""Samples the posterior, with no data augmentation, so that one sampler is exact for every family."""
