"""The column names that are understood without `fields`, in order of preference."""

# These say what they hold. Any other name for a reference is a guess, which another may contest.
PLAIN_REFERENCE_COLUMNS = ("reference", "参考答案", "参考回答")

USUAL_COLUMNS = {
    "input": (
        "input",
        "question",
        "query",
        "prompt",
        "messages",
        "context",
        "问题",
        "user_input",
        "conversations",
        "conversation",
        "instruction",
    ),
    "reference": (
        *PLAIN_REFERENCE_COLUMNS,
        "output",
        "target",
        "answer",
        "answers",
        "答案",
        "ground_truth",
        "ground_truths",
        "expected",
        "expected_output",
        "expectedoutput",
        "expected_answer",
        "reference_answer",
        "correct_answer",
        "ideal",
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


# Where logs and files of predictions keep what a model said.
LOGGED_COLUMNS = (
    "output",
    "answer",
    "答案",
    "response",
    "completion",
    "generation",
    "prediction",
    "pred",
    "model_output",
    "model_answer",
    "actual_output",
)
