"""Creates topics, and checks that a durable one cannot lose records."""

from aiokafka.protocol.admin import CreatePartitionsRequest, DescribeConfigsRequest

from streamd.errors import StreamdError, UnavailableError
from streamd.log.kafka import codes
from streamd.log.kafka.brokers import BROKER_WAIT_MS, Brokers
from streamd.log.kafka.messages import CreateTopicRequest
from streamd.log.protocol import TopicSpec
from streamd.log.writer import BATCH_BYTES

_TOPIC_RESOURCE = 2
_KEEP_EVERYTHING = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_MESSAGE_BYTES = {"max.message.bytes": "1048588"}
# A broker frees only whole segments. Ten minutes is the least that some hosted clusters allow.
_FREE_TRIMMED_BYTES = {"segment.ms": "600000"}


def topic_settings(spec: TopicSpec) -> dict[str, str]:
    """What a topic is created with. The rest is left to the broker's defaults."""
    return _KEEP_EVERYTHING | _MESSAGE_BYTES | _FREE_TRIMMED_BYTES if spec.durable else {"cleanup.policy": "delete"}


async def ensure(brokers: Brokers, spec: TopicSpec) -> int:
    """One attempt. After a change it raises `UnavailableError` until the change can be seen."""
    topic = (await brokers.describe([spec.name])).get(spec.name)
    if topic is None or len(topic.leaders) < spec.partitions:
        await (_create if topic is None else _grow)(brokers, spec)
        raise UnavailableError(f"topic {spec.name} is not ready yet")
    if spec.durable:
        await _verify(brokers, spec.name)
    return len(topic.leaders)


async def _create(brokers: Brokers, spec: TopicSpec) -> None:
    settings = topic_settings(spec)
    request = CreateTopicRequest(spec.name, spec.partitions, settings, BROKER_WAIT_MS)
    [(_, code, detail)] = (await brokers.send_controller(request)).topic_errors
    if code != codes.TOPIC_EXISTS:
        wanted = f"topic {spec.name} with {spec.partitions} partition(s) and {_spell(settings)}"
        _check(code, f"create topic {spec.name}", detail, f"Ask the cluster's operator for {wanted}")


async def _grow(brokers: Brokers, spec: TopicSpec) -> None:
    request = CreatePartitionsRequest([(spec.name, (spec.partitions, None))], BROKER_WAIT_MS, False)
    [(_, code, detail)] = (await brokers.send_controller(request)).topic_errors
    if code != codes.INVALID_PARTITIONS:  # Another instance has just added them.
        remedy = f"Ask the cluster's operator to give it {spec.partitions} partitions"
        _check(code, f"add partitions to topic {spec.name}", detail, remedy)


async def _verify(brokers: Brokers, name: str) -> None:
    request = DescribeConfigsRequest([(_TOPIC_RESOURCE, name, [*_KEEP_EVERYTHING, *_MESSAGE_BYTES])])
    [(code, detail, _, _, entries)] = (await brokers.send_any(request)).resources
    _check(code, f"describe the settings of topic {name}", detail, "Ask for DescribeConfigs on it")
    actual = {key: value for key, value, *_ in entries}
    wrong = [key for key, value in _KEEP_EVERYTHING.items() if actual.get(key, value) != value]
    wrong += [key for key, value in _MESSAGE_BYTES.items() if int(actual.get(key, value)) < BATCH_BYTES + 100]
    if wrong:
        needed = _KEEP_EVERYTHING | _MESSAGE_BYTES
        raise StreamdError(
            f"topic {name} could lose a model, because it has {_spell({key: actual[key] for key in wrong})}: "
            f"set {_spell({key: needed[key] for key in wrong})} on it"
        )


def _check(code: int, action: str, detail: str | None, remedy: str) -> None:
    try:
        codes.check(code, action, detail)
    except UnavailableError:
        raise
    except StreamdError as error:
        raise StreamdError(f"{error}. {remedy}") from None


def _spell(settings: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in settings.items())
