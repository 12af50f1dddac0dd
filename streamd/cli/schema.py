"""`streamd schema`."""


def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    import json

    from streamd.config import Config

    print(
        json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | Config.model_json_schema(), indent=1)
    )
