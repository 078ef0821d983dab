"""`make policies` runs this, to write the Terraform module's policies from the roles."""

import json
from pathlib import Path

from sealtrail.provision.iam import terraform_template

INFRA = Path(__file__).parents[2] / "infra"
TEMPLATE = INFRA / "terraform" / "policies.json"

if __name__ == "__main__":
    TEMPLATE.write_text(json.dumps(terraform_template(), indent=2) + "\n")
