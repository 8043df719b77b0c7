"""Calls to model endpoints, for the runner and the judge.

A `job` is some `programs` that make calls, such as a solver for each of some samples. A program
calls through its `session`. `job_calls` answers from the `journal` where it can. Any other call
goes to a `channel`, which tries it until it ends. The `scheduler` starts a try when the `limits`
and the `budget` both allow it, and `transport` sends it.
"""
