"""Whole daemons, and what their receivers get."""

import asyncio

import pytest

from streamd.daemon.health import losses as health
from streamd.daemon.notifiers import backlog, duty
from streamd.daemon.notifiers.settings import WebhookSettings
from streamd.daemon.tasks.worker import Worker
from streamd.errors import StreamdError
from streamd.log.connect import open_log
from streamd.log.protocol import Partition, bounds_of
from streamd.log.settings import KafkaSettings
from tests.daemon.rig import Rig
from tests.services import eventually
from tests.services.streamd import unique
from tests.services.webhook import Webhook
from tests.streams import settings_of, stream

ENDS_ON_A_FAULT = 1498


@pytest.fixture(autouse=True)
def prompt(quick, monkeypatch):
    monkeypatch.setattr(backlog, "SETTLE", 0.1)


def team(log, pipeline, hook, name="test", topic="in", **changes):
    rig = Rig(log, {pipeline: settings_of("hosts", topic, **changes)}, name)
    rig.notifiers = {"webhook": WebhookSettings(url=hook.url)}
    return rig


def heard(hook):
    return [(body["pipeline"], body["resolution"] or body["status"]) for body in hook.received]


async def test_two_teams_with_one_name_each_get_their_own_alerts_and_close_none_of_the_others(kafka, tmp_path):
    name, topic, settings = unique(), unique("in"), KafkaSettings(bootstrap_servers=kafka, session_timeout="6s")
    async with open_log(settings, tmp_path) as one, open_log(settings, tmp_path) as two:
        with Webhook() as red_hook, Webhook() as blue_hook:
            red, blue = team(one, "red", red_hook, name, topic), team(two, "blue", blue_hook, name, topic)
            await red.produce(topic, stream(ENDS_ON_A_FAULT))
            async with red.running(), blue.running():
                await eventually(lambda: red_hook.received and blue_hook.received, 200)
            async with red.running():
                await red.produce(topic, stream(ENDS_ON_A_FAULT + 400)[ENDS_ON_A_FAULT:])
                await eventually(lambda: len(red_hook.received) > 1, 200)
            assert heard(red_hook) == [("red", "firing"), ("red", "recovered")]
            assert heard(blue_hook) == [("blue", "firing")]
            assert "lost" not in {alert["resolution"] for alert in await red.read(f"{name}.alerts")}


async def test_the_receiver_hears_the_end_of_a_pipeline_that_has_left_the_config(log):
    with Webhook() as hook:
        before, after = team(log, "old", hook), team(log, "new", hook, topic="other")
        await before.produce("in", stream(ENDS_ON_A_FAULT))
        async with before.running():
            await eventually(lambda: hook.received, 200)
        async with after.running():
            await eventually(lambda: len(hook.received) > 1)
        assert heard(hook) == [("old", "firing"), ("old", "lost")]
        async with before.running():  # it was only away
            await eventually(lambda: len(hook.received) > 2)
        assert heard(hook)[2:] == [("old", "firing")]


async def test_an_incident_that_outlasts_the_retention_of_its_topic_stays_there_and_pages_once(log, monkeypatch):
    monkeypatch.setattr("streamd.daemon.tasks.worker._REPEAT_EVERY", 0.2)
    alerts = Partition("test.alerts", 0)
    with Webhook() as hook:
        rig = team(log, "hosts", hook)
        await rig.produce("in", stream(ENDS_ON_A_FAULT))
        async with rig.running():
            (page,) = await eventually(lambda: hook.received, 200)
            await log.trim(alerts, (await bounds_of(log, alerts)).end)
            assert (await eventually(lambda: rig.read(alerts.topic)))[0]["incident"] == page["incident"]
            await rig.produce("in", stream(ENDS_ON_A_FAULT + 400)[ENDS_ON_A_FAULT:])
            await eventually(lambda: len(hook.received) > 1, 200)
        assert heard(hook) == [("hosts", "firing"), ("hosts", "recovered")]


async def test_two_teams_whose_pipelines_have_one_name_are_told_so(kafka, tmp_path):
    name, settings = unique(), KafkaSettings(bootstrap_servers=kafka, session_timeout="6s")
    async with open_log(settings, tmp_path) as one, open_log(settings, tmp_path) as two:
        red, blue = (Rig(log, {"hosts": settings_of("hosts", unique("in"))}, name) for log in (one, two))
        blue.forward = lambda url, call: red.daemon.router.answer(call)
        async with red.running():
            await red.wait_for("hosts", saved_at=1)
            async with blue.running():
                assert "a `name` of its own" in (await blue.wait_for("hosts"))["warnings"][-1]


async def test_alerts_are_delivered_even_if_their_task_has_failed(log, monkeypatch):
    async def never_restores(*_):
        await asyncio.Future()

    with Webhook() as hook:
        rig = Rig(log, {"hosts": settings_of("hosts")})
        await rig.produce("in", stream(ENDS_ON_A_FAULT))
        async with rig.running():
            await rig.wait_for("hosts", events=ENDS_ON_A_FAULT)
        monkeypatch.setattr(duty, "_UNHEARD_SECONDS", 0.1)
        monkeypatch.setattr(Worker, "run", never_restores)
        async with (rig := team(log, "hosts", hook)).running():
            await eventually(lambda: hook.received)
            with pytest.raises(StreamdError):
                await rig.daemon.router.status("hosts")


async def test_an_outage_is_told_with_its_size_and_a_link_though_no_event_follows_it(log):
    events = stream(12_000, hosts=40)
    for number, event in enumerate(events):
        event["ts"], event["net"]["rx"] = 1_790_000_000 + number // 40 * 60, event["mem"] + 5000 * (number >= 11_960)
    with Webhook() as hook:
        rig = team(log, "hosts", hook, features=["cpu", "net.rx"])
        await rig.produce("in", events)
        async with rig.running() as daemon:
            daemon.addressing.link = "https://example.com/streamd"
            await eventually(lambda: any(body["type"] == "fleet" for body in hook.received), 200)
            listed = {alert["incident"]: alert for alert in await rig.incidents("hosts")}
        first, page = hook.received
        assert (first["key"], page["details"]["keys"]) == ("web-0", 40)
        assert page["url"] == f"https://example.com/streamd/#/pipelines/hosts/incidents/{page['incident']}"
        assert listed[page["incident"]]["url"] == page["url"]
        assert sum(alert["part_of"] == page["incident"] for alert in listed.values()) == 40


async def test_a_task_that_cannot_keep_up_pages_and_warns(log, monkeypatch):
    apply = Worker._apply

    async def slowly(worker, taken):
        await rig.produce("in", stream(len(taken.records) + 100))
        await asyncio.sleep(0.05)
        return await apply(worker, taken)

    monkeypatch.setattr(health, "BEHIND_FOR", 1000)
    monkeypatch.setattr("streamd.daemon.pace._BATCH_SECONDS", 1e-9)
    monkeypatch.setattr(Worker, "_apply", slowly)
    with Webhook() as hook:
        rig = team(log, "hosts", hook)
        await rig.produce("in", stream(1000))
        async with rig.running(crash=True) as daemon:
            assert [body["type"] for body in await eventually(lambda: hook.received, 200)] == ["behind"]
            assert "records behind" in (await daemon.router.status("hosts"))["warnings"][0]


async def test_keys_that_there_is_no_room_for_warn_are_counted_and_page(log, monkeypatch):
    monkeypatch.setattr(health, "LASTING", 0)
    events = [event | {"ts": 1_790_000_000 + n // 3000} for n, event in enumerate(stream(9000, hosts=3000))]
    with Webhook() as hook:
        rig = team(log, "hosts", hook, memory="200KiB")
        await rig.produce("in", events)
        async with rig.running() as daemon:
            await eventually(lambda: "unwatched_keys" in [body["type"] for body in hook.received], 200)
            assert "no room for" in str((await daemon.router.status("hosts"))["warnings"])
            assert daemon.metrics.registry.get_sample_value("streamd_unwatched_events_total", {"pipeline": "hosts"})
