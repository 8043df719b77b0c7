import pytest

from tests.support.scoring import figures_of

RIGHT = {
    "12600": [
        *("12,600", "$12,600.00", r"\boxed{12{,}600}", r"12\,600", r"12,\!600", "１２，６００"),
        *("1.26万", "1.26e4", r"1.26 \times 10^{4}", "12.6 thousand"),
        *("12，600元", "1.26×10⁴", "1万2600", "12.6 Thousand", "1.26 × 10^(4)"),
    ],
    "70000": ["70 000", "租金70，000，很贵", "7万", "70千", "6万9千加1千，共7万"],
    "1.2亿": ["1亿2000万", "12千万", "120 Million"],
    "0.0015": ["1.5×10⁻³", "1.5 × 10^{−3}", "1.5‰", r"0.15\,\%", "**0.15**%"],
    "1024": [r"\boxed{2^{10}}", "答案：2^10=1024", "32²"],
    "18": [
        *(r"\boxed{9 \times 2 = 18}", "Answer: (16 - 3 - 4) * 2 = 18", "18 kg of CO2", "3天-18天"),
        *("Answer:\n1. Count the 9 eggs\n2. That makes 18", "答案：18。错误答案：16", "胜负18场"),
    ],
    "-5": ["零下5度", r"\boxed{- 5}", "3-8得-5"],
    r"\frac{\sqrt{3}}{2}": ["√3/2", r"\boxed{\frac{1}{2} \sqrt 3}"],
    "2π": [r"\boxed{2\pi}"],
    "-6": ["-6", "结果是-6", "−6", "－６", "负6", "-$6", "$-6", "x=-6", "答案：-6，共2步", "(-6)"],
    "6": [
        *("10-4=6", "pages 3-6", "- 6", "6 cm^2", "6 m²", "6 m2", "It ends.6", "+6", "6.0", "12/2"),
        *("The answer is **6** after 2 steps", "答案是：约6个，分2组", "ANSWER: $6, not 7"),
        *(r"\boxed{x = 6} in 2 steps", "答案是 2 + 4 = 6，共1步", "#### 6\n(2 steps)", "1,2,6"),
        *("答案：5\n不对。最终答案：6", "答案是6。这个答案用了2步", "#### 1. Setup\nWe get 6"),
        *("The answer is not obvious: 2 and then 6", "To answer 2 parts we need 6", r"\boxed{\$6}"),
        *(r"\boxed{\text{6 apples}} of 9", "The answer is\n\n6\n\nin 2 steps"),
    ],
    "1/3": ["The answer is 1/3 = 0.33"],
    "7": ["The answer is 7 (7*2=14)"],
    "200": ["分别是100，200"],
    "0.5": [
        "1/2",
        ".5",
        r"\dfrac{1}{2}",
        r"\frac12",
        "½",
        "50%",
        r"\boxed{50\%}",
        "1 / 2",
        "０．５",
    ],
    "3.5": ["3½", "3 1/2", r"3\frac{1}{2}", "3又1/2", "7/2"],
    "-3/8": [r"-\frac{3}{8}", r"\frac{-3}{8}", "-0.375"],
    "35%": ["35%", "35", "0.35", "35 percent", "百分之35", "３５％"],
    "35": ["35%"],
    "0.35": ["35%"],
}
WRONG = [
    *(("35%", "0.35%"), ("35%", "3500%"), ("0.35", "35"), ("52", "5²"), ("1/3", "0.333")),
    *(("6", "-6"), ("8", "3/8"), ("5", "0.5"), ("7", "The answer is 6, not 7")),
    *(("2", r"\boxed{2\sqrt{3}}"), (r"2\sqrt{3}", r"5\sqrt{3}"), ("2", r"\frac{\pi}{2}")),
    *(("2", "2^{10}"), ("1", "答案：1万2千"), ("3000", "3千克")),
    ("12345678901234567890", "12345678901234567891"),
]


@pytest.mark.parametrize(("key", "reply"), [(k, reply) for k in RIGHT for reply in RIGHT[k]])
def test_compares_values(key, reply):
    assert figures_of("number", key, reply) == {"accuracy": 1, "unread": 0}


@pytest.mark.parametrize(("key", "reply"), WRONG)
def test_another_value_is_wrong(key, reply):
    assert figures_of("number", key, reply) == {"accuracy": 0, "unread": 0}


@pytest.mark.parametrize(
    "reply", ["", "no idea, sorry.", "1/0", pytest.param("9" * 5000, id="long")]
)
def test_no_value_is_unread(reply):
    assert figures_of("number", 0, reply) == {"accuracy": 0, "unread": 1}


@pytest.mark.parametrize(
    ("key", "reply"), [(0, "0"), (1e-7, "0.0000001"), ([3, 4], "3"), ("[3, 4]", "3"), (0.1, ".10")]
)
def test_reads_references_of_every_type(key, reply):
    assert figures_of("number", key, reply)["accuracy"] == 1
