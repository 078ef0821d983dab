"""The policy file: which agents hold which role, and what each role may use.

policy = load_policy(Path("policy.toml"))
role = policy.role_of("researcher-01")
allowed = role is not None and "web_search" in role.tools
"""

from sealtrail.policy.loading import load_policy, parse_policy
from sealtrail.policy.model import Policy, Role

__all__ = ["Policy", "Role", "load_policy", "parse_policy"]
