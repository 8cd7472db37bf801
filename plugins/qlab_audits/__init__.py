"""qlab's audit rules, one per kind of finding."""

from qlab import AuditRule, hookimpl


@hookimpl
def qlab_audits() -> list[AuditRule]:
    """Give the rules."""
    return []
