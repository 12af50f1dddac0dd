"""The long-running process: it owns tasks, feeds them from a log, and saves them there."""
