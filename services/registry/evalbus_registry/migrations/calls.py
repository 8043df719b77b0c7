"""Releases 1 and 2 spread a reply over its call's record, and gave a first call no number."""

from evalbus_registry.migrations.frame import Json
from evalbus_shared.domain.text.tools import read_tool_calls

_AS_THEY_WERE = ("reasoning", "finish_reason", "captured", "provider_state", "logprobs")


def upgrade_journal_page(page: Json) -> None:
    page["outcomes"] = {
        f"{key}/0" if key.count("/") == 1 else key: _upgraded(record)
        for key, record in page["outcomes"].items()
    }


def upgrade_reusable_answer(answer: Json) -> None:
    answer["outcome"] = _upgraded(answer["outcome"])


def _upgraded(old: Json) -> Json:
    record = {key: old[key] for key in ("request", "usage", "error") if old.get(key) is not None}
    return record if "error" in record else record | {"reply": _reply_in(old)}


def _reply_in(old: Json) -> Json:
    reply = {key: old[key] for key in _AS_THEY_WERE if old.get(key) is not None}
    reply["finish"] = old.get("finish") or ("length" if old.get("truncated") else "stop")
    value = old.get("value")
    reply["text" if isinstance(value, str) else "value"] = value
    if old.get("words") is not None:
        calls = [call.model_dump() for call in read_tool_calls(value)]
        reply |= {"text": old["words"], "tool_calls": calls}
    return reply
