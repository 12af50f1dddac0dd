"""Anomaly detection: three models of normal events, and one detector that turns any of them into incidents."""

from streamd.learn.anomaly.densities.gaussian import Gaussian
from streamd.learn.anomaly.densities.mixture import Mixture
from streamd.learn.anomaly.densities.series import Series
from streamd.learn.anomaly.detector import Detector
from streamd.learn.anomaly.labels import best_log_epsilon

__all__ = ["Detector", "Gaussian", "Mixture", "Series", "best_log_epsilon"]
