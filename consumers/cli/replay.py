"""`stream-lms replay`: the library's replay, with logs, a progress bar, metrics and a report."""

from __future__ import annotations

import logging
import time
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, Struct

from ..monitoring.health import Health

if TYPE_CHECKING:
    from stream_lms.engine.batches import Outcome
    from stream_lms.engine.engine import Engine
    from stream_lms.engine.job import Job
    from stream_lms.files.options import FileOptions, ReplayOptions

    from ..registry.options import RegistryOptions

log = logging.getLogger("stream_lms.replay")


class ViewOptions(Struct, frozen=True, kw_only=True):
    """Ways to watch a replay."""

    report: Annotated[str | None, Meta(description="Write an HTML report to this file.")] = None
    metrics_port: Annotated[
        int | None, Meta(description="Serve /metrics on this port while the replay runs.")
    ] = None
    metrics_host: Annotated[str, Meta(description="Address the metrics bind to.")] = "127.0.0.1"


def replay(
    path: str,
    job: Job,
    reading: FileOptions,
    options: ReplayOptions,
    view: ViewOptions,
    registry: RegistryOptions,
) -> dict[str, Any]:
    from stream_lms.engine.batches import Caution
    from stream_lms.files.playback.outputs import check_outputs
    from stream_lms.files.playback.replay import Watcher, play

    from ..monitoring.rejects import RejectLog
    from ..registry.client import Registry
    from .terminal import progress_bar

    others = {"--predictions": options.predictions, "--save": options.save}
    others |= {"the input": path, "--start-from": options.start_from}
    check_outputs({"--report": view.report}, others)
    health = Health(phase="learning", heartbeat=time.time())
    with ExitStack() as stack:
        if view.metrics_port is not None:
            from ..monitoring.endpoint import serve

            port = stack.enter_context(serve(health, view.metrics_host, view.metrics_port))
            log.info("Serving metrics at http://%s:%d/metrics", view.metrics_host, port)
        row_rejects = stack.enter_context(closing(RejectLog()))
        message_rejects = stack.enter_context(closing(RejectLog(("events", "labels"))))

        def fed(engine: Engine, outcome: Outcome, recorded: bool) -> None:
            for notice in outcome.notices:
                log.log(logging.WARNING if isinstance(notice, Caution) else logging.INFO, notice)
            (message_rejects if recorded else row_rejects).add(outcome.rejects)
            if view.metrics_port is not None:
                health.statuses = (engine.status(),)
                health.heartbeat = health.last_message = time.time()

        def waiting() -> None:
            health.heartbeat = time.time()

        watcher = Watcher(stack.enter_context(progress_bar("Replaying")), fed, waiting)
        result = play(
            path,
            job,
            reading,
            options,
            watcher,
            keep_history=view.report is not None,
            keep_predictions=False,
            add_schemas=partial(Registry(registry).attach, waiting=waiting),
        )
    if view.report is not None:
        from stream_lms.report import write_report

        write_report(view.report, result)
        log.info("Wrote the report to %s.", view.report)
    return result.summary
