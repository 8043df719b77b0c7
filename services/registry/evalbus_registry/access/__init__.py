"""Workspaces, members, tokens, sign-in and single sign-on, the audit trail and idempotency keys."""
