"""Why answers lost marks: the short words that scorers give, as people read them."""

from evalbus_shared.messages import entries, say


def cause_text(cause: str) -> str:
    """A message whose English is the cause itself. A user's own cause stays as written.

    A built-in cause may name its subject after a colon and a space: "missing module: numpy".
    """
    kind, _, subject = cause.partition(": ")
    if kind not in entries("why"):
        return cause
    text = say(f"why.{kind}")
    return say("common.at", place=text, problem=subject) if subject else text
