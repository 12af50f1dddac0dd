"""`streamd check`."""

import typer

from streamd.cli.arguments import ConfigPath


def check(config: ConfigPath) -> None:
    """Validate a config, its connection, its topics and a sample of records.

    It changes nothing. It exits 1 if Kafka or the Schema Registry refuses or cannot be reached, an input topic is
    missing, the newest 2,000 records are mostly rejected or all skipped, dates need a `time_format`, or the stored
    model does not fit the config. It also says how many keys `memory` holds, and which topics and ACLs `run` needs.
    """
    import asyncio

    from streamd.cli.checkup import Checkup
    from streamd.config import load_config

    checkup = Checkup(load_config(config))
    checkup.tell("ok", f"{config} is valid")
    asyncio.run(checkup.run())
    print(f"\n{checkup.problems or 'no'} problem{'' if checkup.problems == 1 else 's'}")
    raise typer.Exit(1 if checkup.problems else 0)
