"""Calls to model endpoints, for the runner and the judge.

A solver or a grader calls through its `session`. `step_calls` runs one of them for each sample,
and answers from the `journal` where it can. Any other call goes to a `channel`, which tries it
until it ends. The `scheduler` starts a try when the `limits` and the `budget` both allow it, and
`transport` sends it.
"""
