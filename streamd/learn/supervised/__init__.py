"""Regression and classification. `learner` is what every model shares, and each model is one module."""
