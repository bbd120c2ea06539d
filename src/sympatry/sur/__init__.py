"""Seemingly unrelated regressions: equations whose errors are correlated within a row."""
