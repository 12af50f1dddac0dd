"""Consumers of the alerts topic that deliver its incidents to Alertmanager or a webhook."""
