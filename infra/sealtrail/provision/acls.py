"""A role's grants, as arguments for Kafka's own kafka-acls.sh."""

from sealtrail.provision.roles import Grant


def acl_arguments(grants: list[Grant], principal: str) -> list[list[str]]:
    """One call for each operation and pattern type, as each starts a JVM."""
    calls: dict[tuple[str, bool], list[str]] = {}
    for grant in grants:
        pattern = "prefixed" if grant.prefixed else "literal"
        start = ["--add", "--allow-principal", principal, "--operation", grant.operation]
        call = calls.setdefault(
            (grant.operation, grant.prefixed), [*start, "--resource-pattern-type", pattern]
        )
        call += [f"--{grant.resource}", grant.name]
    return list(calls.values())
