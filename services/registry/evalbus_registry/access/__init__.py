"""Workspaces, members, sign-in, the audit trail and idempotency keys."""
