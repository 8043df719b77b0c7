"""The bus, documents and blobs, each with a cluster and an embedded back end."""
