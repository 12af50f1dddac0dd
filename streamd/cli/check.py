"""`streamd check`."""

import typer

from streamd.cli.arguments import ConfigPath


def check(config: ConfigPath) -> None:
    """Validate a config, its connection, its topics and a sample of records. Creates nothing."""
    import asyncio

    from streamd.cli.checkup import Checkup
    from streamd.config import load_config

    checkup = Checkup(load_config(config))
    checkup.tell("ok", f"{config} is valid")
    asyncio.run(checkup.run())
    print(f"\n{checkup.problems or 'no'} problem{'' if checkup.problems == 1 else 's'}")
    raise typer.Exit(1 if checkup.problems else 0)
