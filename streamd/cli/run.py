"""`streamd run`."""

from streamd.cli.arguments import ConfigPath


def run(config: ConfigPath) -> None:
    """Run the daemon. SIGTERM or Ctrl-C saves and exits."""
    from streamd.cli.serve import serve_until_signalled
    from streamd.config import load_config

    serve_until_signalled(load_config(config))
