"""Signing in and out, and telling who sent a request."""

import secrets

from aiohttp import web
from yarl import URL

from sealtrail.console.messages import HttpError, respond
from sealtrail.console.users import Tickets, User, digest
from sealtrail.settings.sections import CONSOLE_ROLES, ConsoleSettings

MAX_LOGINS = 10_000


class Login:
    def __init__(self, settings: ConsoleSettings, owner: str) -> None:
        """`owner` is the name of whoever opens the printed link."""
        self.origin = ""  # known once the console listens
        self.logins = Tickets[User](settings.login_hours * 3600, MAX_LOGINS)
        self._owner = User(owner, CONSOLE_ROLES, "link")
        self._link_secret = secrets.token_urlsafe(32)

    @property
    def link(self) -> str:
        return f"{self.origin}/sign-in?token={self._link_secret}"

    @property
    def cookie(self) -> str:
        """Browsers share cookies among a host's ports, so the name keeps two consoles apart."""
        return f"sealtrail-{URL(self.origin).port}"

    def identify(self, request: web.Request) -> User:
        if user := self.logins.get(request.cookies.get(self.cookie, "")):
            return user
        raise HttpError(401, "not_signed_in", "You are not signed in.", "Sign in, or send a token.")

    async def ways(self, _: web.Request) -> web.StreamResponse:
        return respond({"provider": False})

    async def sign_in(self, request: web.Request) -> web.Response:
        if digest(request.query.get("token", "")) != digest(self._link_secret):
            return _redirect("/?sign_in_failed=link")
        response = _redirect("/")
        response.set_cookie(self.cookie, self.logins.add(self._owner), httponly=True, samesite="Strict")
        return response

    async def sign_out(self, request: web.Request) -> web.StreamResponse:
        self.logins.remove(request.cookies.get(self.cookie, ""))
        response = respond(None)
        response.del_cookie(self.cookie)
        return response


def _redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})
