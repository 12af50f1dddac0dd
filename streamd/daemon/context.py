"""What every task of one daemon shares."""

from dataclasses import dataclass, field

from streamd.daemon.health.metrics import Metrics
from streamd.daemon.names import Names
from streamd.daemon.notifiers.addressing import Addressing
from streamd.daemon.pace import Queries
from streamd.daemon.reading.convoy import Convoys
from streamd.daemon.settings import DeadLetterSettings
from streamd.log.protocol import Log
from streamd.log.registry import Registry


@dataclass(frozen=True)
class Context:
    log: Log
    names: Names
    registry: Registry
    metrics: Metrics
    dead_letters: DeadLetterSettings
    addressing: Addressing
    convoys: Convoys
    queries: Queries = field(default_factory=Queries)
