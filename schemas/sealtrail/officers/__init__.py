"""The people whose signature an act needs if it loosens control.

`roster` reads the policy's [officers] table. `acts` signs and checks the acts on the control topic.
`readings` has the act that records a reading.
"""

from sealtrail.officers.roster import NO_OFFICERS, Officers, OfficersFile, shown

__all__ = ["NO_OFFICERS", "Officers", "OfficersFile", "shown"]
