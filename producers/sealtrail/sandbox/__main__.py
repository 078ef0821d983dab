"""Runs a stdio server in the sandbox, for a client that starts it by a command line."""

import sys

import msgspec

from sealtrail.errors import SealtrailError
from sealtrail.sandbox import Confinement, run
from sealtrail.sandbox.running import write_through

if __name__ == "__main__":
    confinement = msgspec.json.decode(sys.argv[1], type=Confinement)
    outputs = write_through(sys.stdout), write_through(sys.stderr)
    try:
        ending = run(confinement, sys.argv[2:], confinement.workspace, *outputs, stdin=None, is_server=True)
    except SealtrailError as error:
        sys.exit(str(error))
    for note in ending.notes:
        print(note, file=sys.stderr)
    sys.exit(ending.exit_code)
