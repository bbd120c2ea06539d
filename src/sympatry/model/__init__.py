"""The model as arrays: what the engines are given."""
