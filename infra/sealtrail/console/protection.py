"""What keeps other sites, and agents' text, from acting through a signed-in browser."""

from aiohttp import web
from yarl import URL

from sealtrail.base.hosts import OWN_NAMES
from sealtrail.console.messages import JSON, HttpError

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Server": "sealtrail",
}


def check_host(request: web.Request, origin: str) -> None:
    """Another site can point its own name at this address, and would then count as the same origin."""
    own = URL(origin)
    names = OWN_NAMES if own.host_subcomponent in OWN_NAMES else (own.host_subcomponent,)
    ports = [f":{own.port}", *[""] * own.is_default_port()]
    if request.headers.get("Host", "").lower() not in {f"{name}{port}" for name in names for port in ports}:
        raise HttpError(421, "foreign_host", "The console does not answer to that name.", f"Open {origin}.")


def check_sender(request: web.Request, origin: str) -> None:
    """Browsers say which site sent a request. A form of another site cannot send JSON either."""
    own = f"{URL(origin).scheme}://{request.host.lower()}"
    site = request.headers.get("Sec-Fetch-Site", "none")
    if site not in ("same-origin", "none") or request.headers.get("Origin", own) not in (own, origin):
        raise HttpError(403, "forged", "The request came from another site.", f"Open {origin}.")
    if request.method == "POST" and request.content_type != JSON:
        raise HttpError(415, "not_json", "The body is not marked as JSON.", f"Send `Content-Type: {JSON}`.")


def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)
    response.headers["Cache-Control"] = "no-cache" if request.path.startswith("/static/") else "no-store"
    if request.secure and request.url.host not in OWN_NAMES:  # or it would bind every port of localhost
        response.headers["Strict-Transport-Security"] = "max-age=31536000"
