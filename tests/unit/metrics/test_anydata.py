import pytest

from tests.support.scoring import figures_of


def keypoint(keypoints, answer, **options):
    return figures_of("intelliqa_keypoint", {"keypoints": keypoints}, answer, **options)


def test_each_ratio_is_over_its_own_samples():
    samples = [
        keypoint(["温度"], "看温度"),
        keypoint(["温度"], "看湿度计表"),
        keypoint(["温度"], "不知道"),
        keypoint(["温度"], ""),
        keypoint("", "无法回答"),
        keypoint("无答案", "是蓝色的"),
    ]
    values = {name: [s[name] for s in samples if name in s] for s in samples for name in s}
    assert sum(values.pop("sample_num")) == 6
    assert sum(values.pop("answer_num")) == 3
    assert {name: sum(found) / len(found) for name, found in values.items()} == {
        "acc": 2 / 6,
        "average_ans_len": 4,
        "model_predicts_no_answer": 1 / 3,
        "model_predicts_an_answer": 1 / 3,
        "ground_truth_no_answer": 1 / 2,
        "ground_truth_have_an_answer": 1 / 4,
        "reject_rate": 2 / 4,
    }


@pytest.mark.parametrize(
    ("keypoints", "answer", "right"),
    [
        ('{"$or": ["2KG", "两公斤"]}', "重２ｋｇ", 1),
        ({"$or": ["", "梨"]}, "苹果", 0),
        ({"$or": [{"$and": []}, "梨"]}, "苹果", 0),
        ({"$and": ["苹果"], "$or": ["梨", "桃"]}, "苹果", 0),
        ({"$or": [["a", "b"], 1988]}, "in 1988", 1),
        (["温度"], "要看温度。其他的我不知道。", 1),
        (["heat"], "I DON’T KNOW about heat.", 0),
        (["heat"], "It is 3.5 and I don't know the heat", 0),
        (None, "", 1),
        ("[]", "I cannot answer that.", 1),
        ({"$and": []}, "something", 0),
        ("I don't know.", "不知道", 1),
    ],
)
def test_keypoints(keypoints, answer, right):
    assert keypoint(keypoints, answer)["acc"] == right


def test_refusal_phrases_are_an_option():
    assert keypoint("", "Pass.", refusal_phrases=["pass"])["acc"] == 1
    assert keypoint("", "不知道", refusal_phrases=["pass"])["acc"] == 0


def test_overlap_is_left_out_when_no_answer_is_expected():
    assert figures_of("intelliqa_answer", {"ground_truth": "无法回答。"}, "没有找到") == {
        "sample_num": 1,
        "answer_num": 0,
        "model_predicts_no_answer": 1,
        "ground_truth_no_answer": 1,
    }


@pytest.mark.parametrize(
    ("spos", "answer", "right"),
    [
        ('[{"o_text": "1988"}]', [{"o_text": 1988}, {"o_text": "1988"}], 1),
        ([{"o_text": "a"}], 'Here:\n```\n[{"o_text": "a"}]\n```\nDone.', 1),
        ([{"o_text": "a"}], '{"o_text": "a"}', 0),
        ([{"o_text": "a"}], '[{"o_text": "a"}, 5]', 0),
        ([{"o_text": "a"}], '[{"o_text": ["a"]}]', 0),
        ([], [], 1),
        ([], "[]", 1),
        ([], "nothing", 0),
    ],
)
def test_model_ie(spos, answer, right):
    figures = figures_of("model_ie", {"dataset_spos": spos}, answer)
    assert set(figures.values()) == {right}


@pytest.mark.parametrize(
    ("answer", "right"),
    [([["c"], ["a", "b"]], 1), ([["b", "a"], ["c"]], 0), ([["a", "b"]], 0), (["ab", "c"], 0)],
)
def test_kbqa_intent_frees_only_the_outer_order(answer, right):
    assert figures_of("kbqa_intent", {"ideal": '[["a","b"],["c"]]'}, answer) == {"accuracy": right}


def test_a_refusal_phrase_does_not_start_inside_a_word():
    figures = figures_of("intelliqa_keypoint", {"keypoints": "piano"}, "The piano answers it.")
    assert figures["acc"] == 1


@pytest.mark.parametrize(
    ("name", "cell", "reply"),
    [
        ("intelliqa_keypoint", "{'$or': ['温度', '湿度']}", "湿度"),
        ("model_ie", "[{'o_text': '南京'}]", '``` json\n[{"o_text": "南京"}]\n```'),
        ("kbqa_intent", "[['查询', '天气']]", '[["查询", "天气"]]'),
        ("fuzzy_match", """["it's" 'Paris']""", "Paris"),
    ],
)
def test_a_cell_is_read_as_pandas_saves_it(name, cell, reply):
    assert next(iter(figures_of(name, cell, reply).values())) == 1
