"""The column names that are understood without `fields`, in order of preference."""

USUAL_COLUMNS = {
    "input": ("input", "question", "query", "prompt", "messages", "context", "问题"),
    "reference": (
        "reference",
        "output",
        "target",
        "answer",
        "answers",
        "参考答案",
        "答案",
        "参考回答",
    ),
    "id": ("id",),
    "system": ("system",),
    "category": ("category",),
    "check_type": ("check_type", "规则类型"),
    "check": ("check", "正确性校验"),
    "cluster": (),
    "images": (),
    "turns": (),
    "tools": (),
}

USUAL_ANSWER_COLUMN = "answer"
