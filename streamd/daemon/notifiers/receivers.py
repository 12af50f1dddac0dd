"""What Alertmanager and a webhook are sent, and what their answers mean."""

import asyncio
import html
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import httpx
import msgspec

from streamd.daemon.notifiers.settings import AlertmanagerSettings, ReceiverSettings, WebhookSettings
from streamd.engine.incidents import Alert, as_datetime
from streamd.errors import StreamdError, UnavailableError
from streamd.log.wall_clock import now_ms

logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs each URL, and URLs are secrets

TIMEOUT = 10.0
LIFETIME = 15 * 60_000
"""Milliseconds for which Alertmanager keeps an alert firing with no word from streamd: enough for a restart."""


class RefusedError(StreamdError):
    """The receiver has understood, and will not take these alerts."""


class Receiver(ABC):
    """Its errors never hold a URL or an answer's body."""

    batch: ClassVar[int] = 1
    """The most alerts in one request."""
    forgets: ClassVar[bool] = False
    """Whether open incidents must be sent again and again."""

    def __init__(self, settings: ReceiverSettings) -> None:
        headers, login = {"Content-Type": "application/json", "User-Agent": "streamd"}, None
        if settings.authorization:
            headers["Authorization"] = settings.authorization.get_secret_value()
        if settings.username is not None and settings.password is not None:
            login = settings.username, settings.password.get_secret_value()
        self.client = httpx.AsyncClient(headers=headers, auth=login, timeout=None)

    @abstractmethod
    async def send(self, alerts: Sequence[Alert], told: Collection[Alert]) -> None:
        """Raises `UnavailableError` or `RefusedError`. `told` are the open incidents that were sent before."""

    async def _post(self, url: str, body: Any) -> None:
        try:
            async with (
                asyncio.timeout(TIMEOUT),
                self.client.stream("POST", url, content=msgspec.json.encode(body)) as answer,
            ):
                status = answer.status_code
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            raise UnavailableError(f"the receiver cannot be reached ({type(error).__name__})") from None
        if status >= 300:
            passing = status >= 500 or status in (408, 425, 429)
            raise (UnavailableError if passing else RefusedError)(f"the receiver answered with HTTP status {status}")


class Webhook(Receiver):
    def __init__(self, settings: WebhookSettings) -> None:
        super().__init__(settings)
        self._url = settings.url.get_secret_value()

    async def send(self, alerts: Sequence[Alert], told: Collection[Alert]) -> None:
        for alert in alerts:
            state = f"resolved, {alert.resolution}" if alert.resolution else alert.status
            # Slack would read `<!channel>` in a key as a command.
            text = html.escape(f"[{state}] {alert.pipeline}: {alert.summary}", quote=False)
            await self._post(self._url, msgspec.structs.asdict(alert) | {"text": text})


class Alertmanager(Receiver):
    batch = 64
    forgets = True

    def __init__(self, settings: AlertmanagerSettings) -> None:
        super().__init__(settings)
        bases = [url.get_secret_value().rstrip("/").removesuffix("/api/v2/alerts") for url in settings.url]
        self._urls = [f"{base}/api/v2/alerts" for base in bases]

    async def send(self, alerts: Sequence[Alert], told: Collection[Alert]) -> None:
        """Every member of a cluster is sent everything, and it is enough that one takes it."""
        now = now_ms()
        body = [_postable(alert, now) for alert in (*alerts, *_twins(alerts, told))]
        outcomes = await asyncio.gather(*(self._post(url, body) for url in self._urls), return_exceptions=True)
        errors = [outcome for outcome in outcomes if outcome is not None]
        if len(errors) == len(outcomes):
            raise next((error for error in errors if not isinstance(error, RefusedError)), errors[0])


def receiver_for(settings: AlertmanagerSettings | WebhookSettings) -> Receiver:
    return Alertmanager(settings) if isinstance(settings, AlertmanagerSettings) else Webhook(settings)


def labels_of(alert: Alert) -> dict[str, str]:
    """Names that Alertmanager accepts, each once. Only `alertname` may be replaced by the user's own."""
    labels = {"pipeline": alert.pipeline}
    for name, value in alert.labels.items():
        valid = re.sub(r"[^A-Za-z0-9_]", "_", name).strip("_") or "key"
        valid = f"_{valid}" if valid[0].isdigit() else valid
        while valid in labels or (valid != name and valid in alert.labels):
            valid = f"key_{valid}"
        labels[valid] = value
    return {"alertname": f"Streamd{alert.type.title().replace('_', '')}"} | labels


def _twins(alerts: Sequence[Alert], told: Collection[Alert]) -> list[Alert]:
    """Open incidents that these resolutions would end too, because Alertmanager knows an alert only by its labels."""
    ended = {alert.incident: (alert.pipeline, alert.type, alert.key) for alert in alerts if alert.status == "resolved"}
    subjects = set(ended.values())
    candidates = (*told, *alerts) if ended else ()
    return [a for a in candidates if a.incident not in ended and (a.pipeline, a.type, a.key) in subjects]


def _postable(alert: Alert, now: int) -> dict[str, Any]:
    # Alertmanager goes by its own clock, which event time may be far from, and which may be a little behind ours.
    past = now - 2000
    annotations = {"summary": alert.summary, "incident": alert.incident}
    return {
        "labels": labels_of(alert),
        "annotations": annotations | ({"resolution": alert.resolution} if alert.resolution else {}),
        "startsAt": as_datetime(min(alert.started, past - 1) if alert.started > 0 else past - 1),
        "endsAt": as_datetime(past if alert.status == "resolved" else now + LIFETIME),
    }
