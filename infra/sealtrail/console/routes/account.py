from sealtrail.console.api import Call, Routes
from sealtrail.console.users import User

routes = Routes("Account")


@routes.get("/api/me", "viewer", reading=False)
def me(call: Call) -> User:
    """Who is signed in, and in which roles."""
    return call.user
