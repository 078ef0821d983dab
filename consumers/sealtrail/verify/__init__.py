"""Gives an archive its verdict: every manifest and segment, the auditor's pins, and the events inside."""
