"""Users' templates and JSONPaths, and the texts that go to a model and come back."""
