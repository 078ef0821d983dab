"""Every route of the API, in one module for each area."""

from sealtrail.console.routes import account

AREAS = [
    account,
]
ROUTES = [route for area in AREAS for route in area.routes]
