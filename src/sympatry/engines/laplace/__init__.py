"""Fits one response by Laplace's approximation, jointly over all its random effects."""
