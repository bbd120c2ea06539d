"""Fits a community by maximising a Gaussian variational bound on its likelihood."""
