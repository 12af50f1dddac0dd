"""Consumers of the alerts topic that deliver its incidents to Alertmanager or a webhook.

Loading a config imports this package for its settings, so it imports nothing itself: `notifier.notify` is the way in.
"""
