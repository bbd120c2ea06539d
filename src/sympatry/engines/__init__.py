"""The ways to fit a model. They take and return bare arrays."""
