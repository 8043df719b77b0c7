import evalbus

QUESTIONS = [
    {"input": "Can I pay by invoice?", "reference": "billing"},
    {"input": "I was charged twice", "reference": "billing"},
    {"input": "Where is my parcel?", "reference": "shipping"},
    {"input": "Do you deliver on Sundays?", "reference": "shipping"},
]


def route(row):
    """Call your own application here."""
    about_money = any(word in row["input"] for word in ("pay", "charged", "refund"))
    return "billing" if about_money else "shipping"


def test_questions_reach_the_right_team(tmp_path):
    report = evalbus.run(
        {
            "models": [{"name": "router", "function": route}],
            "tasks": [{"name": "routing", "rows": QUESTIONS, "metrics": ["accuracy"]}],
            "gates": [{"figure": "accuracy.accuracy", "min": 0.9}],
        },
        data=tmp_path,
    )
    assert report.gates_passed, [gate.reason for gate in report.gates]
