import pytest

from tests.support.scoring import figures_of

READ = {
    "B": [
        *("B", "b", "(B)", "b.", "**B**", "Ｂ", "B. 北京", "b) Paris", "B选项正确", "应该选B。"),
        *("I think it's B", "A good guess is B", "I'd go with option B.", "B是正确答案。"),
        *(
            "答案：B",
            "答案是B。",
            "答案为 B",
            "正确答案是选项B",
            "答案应该是：\n\n**B**",
            "答案选B",
        ),
        *("故选B", "故选：B。", "故选择B项", "【答案】 B <eoa>", "最终答案：（Ｂ）", "答案：「b」"),
        *("ANSWER: B", "**Answer**: B", "**Answer:** B", "The answer is: $B$", '{"answer": "B"}'),
        *("The correct answer is option (b) because it fits", "The answer is B because A is not"),
        *(r"\boxed{B}", r"\boxed{\text{(B)}}", r"\boxed{\textbf{(B) } 12}", "#### B"),
        *(
            "Answer: B, a mammal",
            "Answer: B, I think",
            "Answer: B. A is wrong",
            "Answer: B, e.g. x",
        ),
        *("Answer: (B) C major", "The answer is (B) I and II", "Answer: B (A is wrong)"),
        *("答案是B，A和C都不对", "答案：B，A选项错误", "The answer is B, and C is incorrect."),
        *("答案：B\nA. 错误", "答案是B。这个答案很明显", "Answer: B\nThe answer is a bit subtle"),
        *("Answer: B\nI hope this answer helps, A.", "The answer is B. The answer isn't C."),
        *("故选项A错误，答案：B", "It boils at 100 °C, so B", "力为 5 N，选B", "维生素C有用，选B"),
        *("答案：B（A项偏大）", "答案是B，A是干扰项", "The answer is B, C is a distractor"),
        *("The answer is definitely B", "Answer: I think it's B", "这题的答案要算一下。应该选B"),
        "Answer: A careful look is needed.\nAnswer: B",
        *("正确答案：B\n错误答案：A、C", "The answer is B. A common wrong answer is C."),
        *("答案：B。答案A和C都不对。", "A不对，答案显然是B", "Not A. The answer is indeed ✅ B"),
        *("Answer: B\n#### A) Paris\nWrong.", "答案：B\n\n#### A选项分析\n错误", "#### B. Paris"),
        *("答案：B（A、C都对）", "Answer: (B) I, II and III", "Answer: (B) C", "\u200bB"),
    ],
    "A": [
        *("A", "A is correct", "Answer: A because it fits", "The answer is A given the data"),
        *("answer: a", "The answer is a.", "Answer: A\nB is wrong", "Answer: A Paris"),
    ],
    "I": ["Answer: I", "The answer is (I).", "Answer: I is right"],
    "BD": [
        *("BD", "B, D", "答案：DB", "答案：B和D", "Answer: B and D", "Answer: B/D", "答案：b、d"),
        *(
            "Answer: (B), (D)",
            "Answer: **B** and **D**",
            r"\boxed{B, D}",
            "答案：B D",
            "答案：b和d",
        ),
        *("答案是B，D两项", "The answer is B, D because A is not true", "答案：选项B和选项D"),
    ],
    "ACD": ["答案：A、C、D", "Answer: A, C, and D", "故选ACD。", "Answer: A and C and D"],
    "ACE": ["答案：ace", "答案：A项、C项、E项", "答案：A,C,E符合题意", "Answer:\n- A\n- C\n- E"],
    "BE": ["答案：BE", "答案：B|E", "Answer: B., E."],
}
UNREAD = [
    *("", "I don't know", "I cannot tell.", "A good question.", "A or B", "B, D", "P", "无法确定"),
    *("Answer: None of these", "Answer: N/A", "Answer: NO", "Answer: DNA", "Answer: CO2"),
    *("The answer is a matter of taste", "Answer: I am not sure", "答案不是A", "答案是a的平方"),
    *("Vitamin C helps", "Use C++", "It runs in O(n)", "A4纸", "in the U.S.A.", "Send an E-mail"),
    *("It is not A.", "a or b", "Plan B is a film", "点A在圆上", "E = mc^2", "I, for one, pass"),
    *("A 50-year-old man has it", "Answer: O(n log n)"),
    "Answer: Cannot be determined from figure C",
]


@pytest.mark.parametrize(("key", "reply"), [(k, reply) for k in READ for reply in READ[k]])
def test_reads_exactly_these_letters(key, reply):
    assert figures_of("choice", key, reply) == {"accuracy": 1, "unread": 0}


@pytest.mark.parametrize("reply", UNREAD)
def test_never_guesses(reply):
    assert figures_of("choice", "A", reply) == {"accuracy": 0, "unread": 1}


@pytest.mark.parametrize("reply", ["答案是A或B", "Answer: A or B", "Answer: A/B", "答案：AB"])
def test_hedging_is_wrong(reply):
    assert figures_of("choice", "A", reply) == {"accuracy": 0, "unread": 0}


@pytest.mark.parametrize("key", ["b", " (B) ", "B. Paris", "Ｂ", ["A", "B"], '["B"]', "答案：B"])
def test_reads_the_reference_as_people_write_it(key):
    assert figures_of("choice", key, "B")["accuracy"] == 1
