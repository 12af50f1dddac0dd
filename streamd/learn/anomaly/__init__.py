"""Anomaly detection: three models of normal events, and one detector that turns any of them into incidents."""

from streamd.learn.anomaly.detector import Detector
from streamd.learn.anomaly.gaussian import Gaussian
from streamd.learn.anomaly.labels import best_log_epsilon
from streamd.learn.anomaly.mixture import Mixture
from streamd.learn.anomaly.series import Series

__all__ = ["Detector", "Gaussian", "Mixture", "Series", "best_log_epsilon"]
