"""The presets: where each comes from, under which licence, and how it is asked and scored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import Field

from evalbus_shared.contracts.base import Message
from evalbus_shared.presets import layouts
from evalbus_shared.specs.judging import RubricSpec
from evalbus_shared.specs.tasks import MetricSpec

ORIGIN = "https://raw.githubusercontent.com"


class Pinned(NamedTuple):
    """`path` is under `ORIGIN` or a mirror of it, and names a commit."""

    path: str
    sha256: str


@dataclass(frozen=True, kw_only=True)
class Preset:
    """`file_pattern` finds its files in a folder, and its group is the subset's name.

    `is_own` tells them from another benchmark's files of the same name. `leaves_out` describes the
    questions that `read` passes over.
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
    prompt: str | None = None
    id_column: str | None = None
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
        pinned={
            "first_turns": Pinned(
                "lm-sys/FastChat/0e6d3e4beaab66f4d3f93db72541a4abab8af28d"
                "/fastchat/llm_judge/data/mt_bench/question.jsonl",
                "119565adbab82227089cefdb44c8d7e2cf04dc0a0ec233634c82e7d4e2a944f7",
            )
        },
        id_column="question_id",
        rubric=RubricSpec(name="helpfulness", scale=[1, 10]),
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
            downloads={f"{ORIGIN}/{file.path}": file.sha256 for file in preset.pinned.values()},
        )
        for preset in _PRESETS
    ]
