"""The presets: where each comes from, under which licence, and how it is asked and scored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import Field

from evalbus_shared.contracts.base import Message
from evalbus_shared.presets import layouts
from evalbus_shared.specs.judging import RubricSpec
from evalbus_shared.specs.tasks import Fields, MetricSpec

ORIGIN = "https://raw.githubusercontent.com"


class Pinned(NamedTuple):
    """`path` is under `ORIGIN` or a mirror of it, and names a commit."""

    path: str
    sha256: str


@dataclass(frozen=True, kw_only=True)
class Preset:
    """`file_pattern` finds its files in a folder, and its group is the subset's name.

    `is_own` tells them from another benchmark's files of the same name. `leaves_out` describes the
    questions that `read` passes over. A subset's lines in `keys`, if any, follow its own.
    """

    name: str
    title: str
    description: str
    licence: str
    homepage: str
    file_pattern: str
    read: Callable[[str, str], layouts.Rows]
    is_own: Callable[[bytes], bool] = lambda file: True
    leaves_out: str = ""
    pinned: dict[str, Pinned] = field(default_factory=dict)
    keys: dict[str, Pinned] = field(default_factory=dict)
    prompt: str | None = None
    id_column: str | None = None
    fields: Fields | None = None
    metrics: tuple[MetricSpec, ...] = ()
    rubric: RubricSpec | None = None


class PresetInfo(Message):
    name: str
    title: str
    description: str
    licence: str
    homepage: str
    metrics: list[str] = Field(description="Empty when the task must name a judge.")
    subsets: list[str] = Field(description="Those that are downloaded. A folder may have more.")
    downloads: dict[str, str] = Field(description="Each pinned address, with its SHA-256.")


_BBH_TASKS = (
    *("boolean_expressions", "causal_judgement", "date_understanding", "disambiguation_qa"),
    *("dyck_languages", "formal_fallacies", "geometric_shapes", "hyperbaton"),
    *("logical_deduction_[a-z]+_objects", "movie_recommendation", "multistep_arithmetic_two"),
    *("navigate", "object_counting", "penguins_in_a_table", "reasoning_about_colored_objects"),
    *("ruin_names", "salient_translation_error_detection", "snarks", "sports_understanding"),
    *("temporal_sequences", "tracking_shuffled_objects_[a-z]+_objects", "web_of_lies"),
    "word_sorting",
)
_BBH_FILES = "suzgunmirac/BIG-Bench-Hard/9ee07bd481feebf959a6b59d61ea57bdcf30964d/bbh"
_AFTER_THE_LAST_CUE = r"(?is)\A(?:.*answer is)?[:\s*]*(\([A-R]\)|[^\n*]+)"

_CHOOSE_IN_CHINESE = (
    "下面是一道单项选择题。请先简要分析，再在最后一行写“最终答案：”和选项字母。\n\n{{ input }}"
)
_CHOICE = (MetricSpec(name="choice"),)

_MT_BENCH_QUESTIONS = Pinned(
    "lm-sys/FastChat/0e6d3e4beaab66f4d3f93db72541a4abab8af28d"
    "/fastchat/llm_judge/data/mt_bench/question.jsonl",
    "119565adbab82227089cefdb44c8d7e2cf04dc0a0ec233634c82e7d4e2a944f7",
)

_BFCL_FILES = (
    "ShishirPatil/gorilla/6ea57973c7a6097fd7c5915698c54c17c5b1b6c8"
    "/berkeley-function-call-leaderboard/bfcl_eval/data"
)
_BFCL_QUESTIONS = {
    "simple_python": "82dd63ba502eb2520c6b5d1d9a5c4b590e03ff261565175561f6228a367d1991",
    "multiple": "aef168155ebd74b7ac2401198b201343bc7d16d7a3d7e0d4e6d8ee82c6969b2a",
    "parallel": "19f51a82eff42e5d62541aa500115a056eb78f437c2ba1f10415fd7c8e5dda84",
    "parallel_multiple": "8863ea8433239f55c5f016154cf0830853c89f693c6ea270396a2fa121960579",
    "irrelevance": "2b6ed4c2e992cdcf5f1678a701851f944bef7550ee026ed1ddb89efed5be01a6",
}
_BFCL_KEYS = {
    "simple_python": "90cd5bc653690ee8e459b5b3f3fc9458606f7f3fcbf795bb51b7dc581f8c86dc",
    "multiple": "244e00ce9395df948bcafc7bee64e8f9c87ef70887587d83cae45b13699f3047",
    "parallel": "8a6aa19c1adddc6a5a2f7e40f9dbf30cc7e95815e7b830c90589ab318229e0f0",
    "parallel_multiple": "5ebf24f458c1f16300c05505d83d6f0a1b68b79be273a033febd0d4f840507e3",
}


def _bfcl_files(folder: str, hashes: dict[str, str]) -> dict[str, Pinned]:
    return {name: Pinned(f"{folder}/BFCL_v4_{name}.json", sha) for name, sha in hashes.items()}


_PRESETS = (
    Preset(
        name="gsm8k",
        title="GSM8K",
        description="1,319 school mathematics word problems (the test split).",
        licence="MIT",
        homepage="https://github.com/openai/grade-school-math",
        file_pattern=r"(test)\.jsonl",
        read=layouts.gsm8k,
        pinned={
            "test": Pinned(
                "openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c"
                "/grade_school_math/data/test.jsonl",
                "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
            )
        },
        prompt='{{ input }}\n\nWork step by step, then end with "Answer:" and the number.',
        metrics=(MetricSpec(name="number"),),
    ),
    Preset(
        name="bbh",
        title="BIG-Bench Hard",
        description="Hard reasoning tasks. Two of the 27 are downloaded; a folder gives the rest.",
        licence="MIT",
        homepage="https://github.com/suzgunmirac/BIG-Bench-Hard",
        file_pattern=rf"({'|'.join(_BBH_TASKS)})\.json",
        read=layouts.bbh,
        pinned={
            "date_understanding": Pinned(
                f"{_BBH_FILES}/date_understanding.json",
                "0148d4ac5fca05b2f82373e5fef7208e15363b9c6079493034d77b3dab496bf5",
            ),
            "object_counting": Pinned(
                f"{_BBH_FILES}/object_counting.json",
                "8acef14dbbdd40d2326ef7755750b6b5fe919fef06276af1bab3f1c297f022ff",
            ),
        },
        prompt=(
            '{{ input }}\n\nThink step by step, then end with "So the answer is" and the bare '
            "answer. Write a number in digits, and a lettered option as its letter in brackets."
        ),
        metrics=(MetricSpec(name="accuracy", extract=_AFTER_THE_LAST_CUE),),
    ),
    Preset(
        name="gaokao",
        title="GAOKAO-Bench (single choice)",
        description=(
            "Chinese college entrance questions that have one right option. "
            "Physics is downloaded; a folder gives the other subjects."
        ),
        licence="Apache-2.0 (the repository's; the questions are from national exam papers)",
        homepage="https://github.com/OpenLMLab/GAOKAO-Bench",
        file_pattern=r"\d{4}-\d{4}_(\w+)_MCQs\.json",
        read=layouts.gaokao,
        leaves_out="questions that have several answers",
        pinned={
            "physics": Pinned(
                "OpenLMLab/GAOKAO-Bench/6dbb24f8d8439041e5431c4c184a582182a6ce9c"
                "/Data/Objective_Questions/2010-2022_Physics_MCQs.json",
                "bb0287539421c3d9317f5be3afe7ca0a752da15605f20bf1b4cfc002029532aa",
            )
        },
        prompt=_CHOOSE_IN_CHINESE,
        metrics=_CHOICE,
    ),
    Preset(
        name="cmrc2018",
        title="CMRC 2018",
        description="3,219 Chinese reading questions (the dev split).",
        licence="CC BY-SA 4.0",
        homepage="https://github.com/ymcui/cmrc2018",
        file_pattern=r"cmrc2018_(dev)\.json",
        read=layouts.cmrc2018,
        pinned={
            "dev": Pinned(
                "ymcui/cmrc2018/c0eb1b6ba219847457e6af3180da722bbeb656af/data/cmrc2018_dev.json",
                "5cfe4414c28a8ecbb51670f78c0dc7d1049f286c2d5769b52f1f94bcc0752cf1",
            )
        },
        prompt="{{ input }}\n\n请只摘录文章中能回答问题的最短片段，不要解释。",
        metrics=(MetricSpec(name="f1"), MetricSpec(name="accuracy")),
    ),
    Preset(
        name="mt_bench",
        title="MT-Bench (first turns)",
        description="The first turns of 80 open questions, scored from 1 to 10 by your judge.",
        licence="Apache-2.0",
        homepage="https://github.com/lm-sys/FastChat",
        file_pattern=r"question\.jsonl",
        read=layouts.mt_bench,
        pinned={"first_turns": _MT_BENCH_QUESTIONS},
        id_column="question_id",
        rubric=RubricSpec(name="helpfulness", scale=[1, 10]),
    ),
    Preset(
        name="mt_bench_two_turns",
        title="MT-Bench (both turns)",
        description="80 conversations of two turns, each scored from 1 to 10 by your judge.",
        licence="Apache-2.0",
        homepage="https://github.com/lm-sys/FastChat",
        file_pattern=r"question\.jsonl",
        read=layouts.mt_bench_two_turns,
        pinned={"both_turns": _MT_BENCH_QUESTIONS},
        fields=Fields(turns="turns"),
        rubric=RubricSpec(name="helpfulness", scale=[1, 10]),
    ),
    Preset(
        name="bfcl",
        title="Berkeley Function Calling Leaderboard",
        description="1,240 requests that need one tool call, several, or none (five of its sets).",
        licence="Apache-2.0",
        homepage="https://github.com/ShishirPatil/gorilla",
        file_pattern=rf"BFCL_v4_({'|'.join(_BFCL_QUESTIONS)})\.json",
        read=layouts.bfcl,
        pinned=_bfcl_files(_BFCL_FILES, _BFCL_QUESTIONS),
        keys=_bfcl_files(f"{_BFCL_FILES}/possible_answer", _BFCL_KEYS),
        fields=Fields(tools="tools"),
        metrics=(MetricSpec(name="tool_calls"),),
    ),
    Preset(
        name="mmlu",
        title="MMLU",
        description="Exam questions in 57 subjects (the test split), from a folder of yours.",
        licence="MIT",
        homepage="https://github.com/hendrycks/test",
        file_pattern=r"test/(\w+)_test\.csv",
        read=layouts.mmlu,
        is_own=lambda file: not layouts.has_exam_header(file),
        prompt='{{ input }}\n\nOne option is right. End your reply with "Answer:" and its letter.',
        metrics=_CHOICE,
    ),
    Preset(
        name="cmmlu",
        title="CMMLU",
        description="Chinese exam questions (the test split), from a folder of yours.",
        licence="CC BY-NC-SA 4.0 (non-commercial use only)",
        homepage="https://github.com/haonan-li/CMMLU",
        file_pattern=r"test/(\w+)(?<!_test)\.csv",
        read=layouts.exam_with_header,
        prompt=_CHOOSE_IN_CHINESE,
        metrics=_CHOICE,
    ),
    Preset(
        name="ceval",
        title="C-Eval",
        description="Chinese exam questions (the val split), from a folder of yours.",
        licence="CC BY-NC-SA 4.0 (non-commercial use only)",
        homepage="https://huggingface.co/datasets/ceval/ceval-exam",
        file_pattern=r"val/(\w+)_val\.csv",
        read=layouts.exam_with_header,
        is_own=lambda file: not layouts.is_mmlu(file),
        prompt=_CHOOSE_IN_CHINESE,
        metrics=_CHOICE,
    ),
)

PRESETS = {preset.name: preset for preset in _PRESETS}


def describe() -> list[PresetInfo]:
    return [
        PresetInfo(
            name=preset.name,
            title=preset.title,
            description=preset.description,
            licence=preset.licence,
            homepage=preset.homepage,
            metrics=[str(metric.name) for metric in preset.metrics],
            subsets=list(preset.pinned),
            downloads={
                f"{ORIGIN}/{file.path}": file.sha256
                for file in [*preset.pinned.values(), *preset.keys.values()]
            },
        )
        for preset in _PRESETS
    ]
