"""HTTP requests that carry a secret, which urllib would take wherever a redirect points."""

import ssl
from typing import Any
from urllib.request import HTTPRedirectHandler, HTTPSHandler, OpenerDirector, build_opener


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def opener_without_redirects(context: ssl.SSLContext) -> OpenerDirector:
    return build_opener(_NoRedirects, HTTPSHandler(context=context))
