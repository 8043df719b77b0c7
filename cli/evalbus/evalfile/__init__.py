"""The eval file on the client: reading it, and handing its local files to a server."""
