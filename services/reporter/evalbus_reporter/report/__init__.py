"""Makes a run's report: gathers its chunks, and works out each section."""
