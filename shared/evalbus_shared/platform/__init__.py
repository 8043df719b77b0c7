"""What a service stands on: its process, the back ends, the store and the worker loop."""
