"""How a key of several parts is spelled as one text."""


def key_parts(paths: tuple[str, ...], key: str) -> dict[str, str]:
    """The parts of a key made from `paths`, by name."""
    return {paths[0]: key} if len(paths) == 1 else {}
