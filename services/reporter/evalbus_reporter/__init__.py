"""Statistics, reports, leaderboards, result events and webhooks."""
