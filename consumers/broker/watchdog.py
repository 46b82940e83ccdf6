"""A time limit for the client calls that have none of their own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from kafka.errors import KafkaTimeoutError

Result = TypeVar("Result")


def within(seconds: float, call: Callable[..., Result], *arguments: Any) -> Result:
    """On a timeout the call may still finish later, so its outcome is unknown."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(call(*arguments))
        except Exception as error:
            future.set_exception(error)

    # Not an executor's thread, which the interpreter would wait for at exit.
    threading.Thread(target=run, name=call.__name__, daemon=True).start()
    try:
        return future.result(seconds)
    except TimeoutError:
        raise KafkaTimeoutError(f"{call.__name__} had no answer in {seconds:g} s") from None
