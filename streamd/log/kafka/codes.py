"""Kafka's error codes, sorted into those that may pass and those that will not."""

from aiokafka.errors import kafka_errors

from streamd.errors import StreamdError, UnavailableError

OFFSET_OUT_OF_RANGE = 1
UNKNOWN_TOPIC = 3
ILLEGAL_GENERATION = 22
UNKNOWN_MEMBER = 25
REBALANCE_IN_PROGRESS = 27
TOPIC_EXISTS = 36
INVALID_PARTITIONS = 37
OUT_OF_ORDER_SEQUENCE = 45
UNKNOWN_PRODUCER = 59
MEMBER_ID_REQUIRED = 79

_TOO_LARGE = "the records are over the topic's max.message.bytes, which must be at least 1048588"
_LASTING = {
    10: _TOO_LARGE,
    17: "a topic's name may hold only letters, digits, '.', '_' and '-', up to 249 of them",
    18: _TOO_LARGE,
    23: "the group is in use by another application",
    24: "the group's name is not valid",
    26: "kafka.session_timeout is outside the broker's group.min.session.timeout.ms and group.max.session.timeout.ms",
    29: "this user has no ACL that allows it",
    30: "this user has no ACL that allows it",
    31: "this user has no ACL on the cluster that allows it",
    32: "this machine's clock is too far from the broker's",
    35: "the broker does not support the request",
    INVALID_PARTITIONS: "the number of partitions is not allowed",
    38: "the broker's default.replication.factor cannot be met",
    40: "the topic's settings are not allowed",
    42: "the broker finds the request invalid",
    43: "the topic's message format is too old",
    44: "a policy of the cluster forbids it",
    76: "the topic's compression is not supported",
    81: "the group is full",
    87: "the broker finds a record invalid, as a compacted topic does one with no key",
}


def check(code: int, action: str, detail: str | None = None) -> None:
    """Raise unless `code` is success. `action` completes "cannot ...", and `detail` is the broker's own message."""
    if not code:
        return
    suffix = f" ({detail})" if detail else ""
    if code in _LASTING:
        raise StreamdError(f"Kafka refused to {action}: {_LASTING[code]}{suffix}")
    name = kafka_errors[code].message if code in kafka_errors else f"error {code}"
    raise UnavailableError(f"Kafka cannot {action} now: {name}{suffix}")
