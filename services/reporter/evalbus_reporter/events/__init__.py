"""Result events: their log, and their way to JetStream and to webhooks."""
