"""`stream-lms serve`: answer until SIGTERM or SIGINT."""

import gc
import logging
from contextlib import ExitStack, closing
from typing import Any

from stream_lms.errors import UserError
from stream_lms.files.settings import settings_of

from ..broker.connection import Connection
from ..options import ServeOptions, StateOptions
from ..serving import LiveModel, ServedModel
from ..serving.server import listen, serving
from ..signals import stop_on_signals

log = logging.getLogger("stream_lms.serve")


def serve(path: str | None, options: ServeOptions, values: dict[str, Any]) -> None:
    if path is None and "topic" not in values:
        raise UserError("Give a MODEL file, or the --bootstrap and --topic of a consumer.")
    with ExitStack() as resources:
        stop = resources.enter_context(stop_on_signals())
        listener = resources.enter_context(listen(options))
        live = None
        if path is None:
            names = {s.name for struct in (StateOptions, Connection) for s in settings_of(struct)}
            live = LiveModel(**{name: values[name] for name in names & values.keys()})
            resources.enter_context(closing(live))
        model = live or ServedModel.from_file(str(path))
        gc.freeze()  # or a full collection of numba's objects would hold up a request
        resources.enter_context(serving(model, listener, options.token))
        host, port = listener.getsockname()[:2]
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        log.info("Serving %r at http://%s/predict", path or model.name, address)
        while not stop.wait(0.25):
            if live is not None and live.failure is not None:
                raise live.failure
