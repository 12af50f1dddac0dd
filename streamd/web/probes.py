"""What machines ask: the probes, the metrics and the list of pipelines."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client.exposition import choose_encoder

from streamd.daemon.daemon import Daemon
from streamd.web.api import Json

router = APIRouter()


@router.get("/-/healthy")
async def healthy() -> PlainTextResponse:
    """The event loop answers. A daemon that can do no more exits, so a restart is only needed if this hangs."""
    return PlainTextResponse("healthy\n")


@router.get("/-/ready")
async def ready(request: Request) -> PlainTextResponse:
    """200 if every task of this instance is learning; otherwise 503, with the reasons."""
    daemon: Daemon = request.app.state.daemon
    problems = daemon.problems()
    return PlainTextResponse("\n".join(problems or ["ready"]) + "\n", 503 if problems else 200)


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    daemon: Daemon = request.app.state.daemon
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(daemon.metrics.registry), headers={"content-type": content_type})


@router.get("/v1/pipelines")
async def pipelines(request: Request) -> Json:
    """The config's name, and its pipelines."""
    daemon: Daemon = request.app.state.daemon
    listed = [{"name": name, "kind": each.kind, "topic": each.topic} for name, each in daemon.pipelines.items()]
    return Json({"name": daemon.name, "pipelines": listed})
