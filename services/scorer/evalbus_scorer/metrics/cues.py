"""The words and marks that announce a final answer, and what may stand before that answer."""

import re
from enum import Enum, auto
from typing import NamedTuple

from evalbus_scorer.metrics.text import lazy_pattern


class Role(Enum):
    """What a cue does to the text around it."""

    STATES = auto()  # the answer follows
    BOX = auto()  # the answer is all that the braces hold
    TAG = auto()  # the answer is somewhere before the closing tag
    SUGGESTS = auto()  # the answer follows, unless one has been stated and not doubted
    DOUBTS = auto()  # a later suggestion may replace what has been stated
    WITHDRAWS = auto()  # nothing before it counts
    CHECKS = auto()  # its sentence tests the answer, and is not the answer
    NONE = auto()  # it only looks like a cue


class Cue(NamedTuple):
    """A row of the table. Its pattern is verbose, and ignores case."""

    role: Role
    reason: str
    pattern: str
    letters_only: bool = False


_WORD = r"(?<![a-z])"  # not \b, which finds no edge between Chinese and English
_IS = r"(?: [*_\s]{1,9} is (?![a-z']) | [*_\"'\s]{0,9} : )"
_SEEMS = r"""[ ] (?: (?:seems|appears|looks|has|ought|turns[ ]out|comes[ ]out) [ ] (?:to[ ]be|like)
                   | (?:would|should|must|will|might|may|could) (?:[ ][a-z]{2,9}ly)? [ ] be ) \b"""
_OPTION = r"(?: option | choice | letter )"
_NOT_RULED_OUT = r"(?! [ ]? [A-O] [A-O、,和与]{0,9} [都均是]? (?:不对|不正确|错) )"
_CHECK = rf"""(?:
    {_WORD} (?: check | verif | confirm | test | validat | plug | substitut ) [a-z]{{0,7}}
    (?: [ ] (?:of|on|in|back|the|our|my|this|that|final) ){{0,3}} [ ] answer [*]{{0,2}} :
  | (?<!经) (?<!经过) (?: 验证 | 检验 | 检查 | 验算 | 核对 | 代入 )
    (?: 一下 | 这个 | 我们的 | 最终 | [下该此] ){{0,2}} 答案 (?! [是为] )
)"""
_SENTENCE_START = r"(?: (?<![^\n.!?。…]) | (?<=[.!?}$][ ]) )"

# The text is read from its start. Where several rows match at one place, the first row wins, and
# the words that it takes are not read again. So a look-alike stands above the cue that it imitates.
CUES = (
    Cue(
        Role.NONE,
        "a wrong answer, or a runner-up, is named only to be set aside",
        rf"""
          (?: 错误 | 不正确 ) 的? (?: 答案 | 选项 )
        | {_WORD} (?: wrong | incorrect | (?:second|next) [- ] (?:best|closest) )
          [ ] (?: answer | {_OPTION} )
        """,
    ),
    Cue(
        Role.NONE,
        "'if it were red, the answer would be A' answers another question",
        rf"{_WORD} (?: if | otherwise | without ) \b [^.\n]{{0,80}}? answer [ ] would",
    ),
    Cue(
        Role.NONE,
        "the #### of a Markdown heading has a numbered title, or words with text below them",
        r"""
        \#{4} (?= \# | [ ]? \d{1,2} [.、)] [ *]{0,3} [^\W\d]
                | [ *(]{0,4}+ (?=[^\W\d]) (?> [^\n]{0,20}? (?-i:[^\W\dA-O]){2} )
                  [^\n]{0,200}+ \n \s{0,9}+ \S ) \#*+
        """,
    ),
    Cue(
        Role.NONE,
        "a second boxed letter goes on with the list that the first began",
        r"""
        (?<=[A-O)}]\}) [ $]{0,3} (?: or | and | [或和,、] ) [ $]{0,3} \\boxed
        (?= \{ (?:\\text\{)? \(? [A-O] \)? \} )
        """,
        letters_only=True,
    ),
    Cue(
        Role.NONE,
        "'check whether the answer is 13' asks, and does not say",
        rf"{_WORD} (?: whether | (?:check|see) [ ] if ) [ ] the [ ] answer",
    ),
    Cue(
        Role.SUGGESTS,
        "'confirm the answer: 13 eggs.' only repeats the answer",
        rf"{_CHECK} (?= [ ]? [^\s=]{{1,20}}+ (?:[ ][a-z.]{{1,12}}+)? [ ]? (?:\n|\Z) )",
    ),
    Cue(Role.CHECKS, "'check the answer: 13 * 4 = 52' does not answer 52", _CHECK),
    Cue(
        Role.WITHDRAWS,
        "the model says outright that it was wrong",
        rf"""
          {_WORD} (?: wait | oops | sorry ) [,.!] [ ] (?: no, [ ] )?
          (?: (?:that|this) (?:['’]s|[ ]is|[ ]was) [ ] (?:wrong|incorrect|not[ ]right)
            | I [ ] made [ ] (?:a[ ]mistake|an[ ]error) )
        | {_SENTENCE_START} (?: 等等 | 等一下 | 抱歉 ) [,、!] 我? (?: 不对 | [算弄搞看]错了 )
        """,
    ),
    Cue(
        Role.DOUBTS,
        "the model thinks again, and may yet keep its answer",
        rf"""
        {_SENTENCE_START}
        (?: (?:but[ ])? (?:wait|actually|hmm|oops|correction|on[ ]second[ ]thoughts?) [,.!:]
          | 等等 | 等一下 | 不对 | 更正 | 重新 )
        """,
    ),
    Cue(Role.BOX, "LaTeX's box, which maths prompts ask for", r"\\boxed (?: [ ]? \{ )?"),
    Cue(
        Role.TAG,
        "the tags that reasoning models are trained to write",
        r"< (?:final[_ ]?)? answer > | <答案> | <\|begin_of_box\|>",
    ),
    Cue(Role.NONE, "a closing tag has the answer before it", r"</答案>"),
    Cue(Role.STATES, "GSM8K's mark", r"\#{4}"),
    Cue(Role.STATES, "'the answer is' and 'Answer:'", f"{_WORD} answer {_IS}"),
    Cue(
        Role.STATES,
        "答案, but not that of 'B是正确答案。' or '答案A不对'",
        rf"答案 (?! [。!] | \s{{0,9}}\Z ) {_NOT_RULED_OUT}",
    ),
    Cue(Role.STATES, "故选, but not that of '故选项A错误'", r"故选 (?!项)"),
    Cue(
        Role.STATES,
        "'the correct option' is another name for the answer",
        rf"{_WORD} (?:correct|right|final|answer) [ ] {_OPTION} {_IS} | 正确选项 {_NOT_RULED_OUT}",
        letters_only=True,
    ),
    Cue(
        Role.SUGGESTS,
        "'the answer seems to be' and 'the answer to this question is' also occur in working",
        rf"""
        {_WORD} answer
        (?: (?: [ ] (?:to|for) [ ] (?:the|this|your) [ ] [a-z]{{1,12}}
              | [ ] (?:I|we) [ ] [a-z]{{1,12}}
              | ,? [ ] (?:here|then|therefore|[a-z]{{2,9}}ly) ,? ) (?: {_IS} | {_SEEMS} )
          | {_SEEMS} )
        """,
    ),
    Cue(
        Role.SUGGESTS,
        "'the real total is' puts an earlier figure right",
        rf"""
          {_WORD} (?: real | correct | actual ) [ ] (?: total | result | value ) {_IS}
        | 正确的? (?: 结果 | 总数 ) (?= [是为应:] )
        """,
    ),
    Cue(
        Role.SUGGESTS,
        "'the closest option is' ranks the options",
        rf"""
          {_WORD} (?: best | closest | correct | right | my | most [ ] [a-z]{{1,12}} )
          [ ] (?: {_OPTION} | one | match ) (?: [ ] here )? (?: {_IS} | {_SEEMS} )
        | {_WORD} {_OPTION} [ ] that [ ] (?: best [ ] [a-z]{{1,12}} | [a-z]{{1,12}} [ ] best ) {_IS}
        | (?: 正确 | 最佳 | 最(?:合适|恰当|接近|合理|准确) | (?<!不) 最?符合题意 ) 的?
          (?: 选项 | 一项 | (?<=的) ) (?= [是为应:] )
        """,
        letters_only=True,
    ),
    Cue(
        Role.SUGGESTS,
        "'I choose' and 应选 name a choice, where 'if I choose' and 不应选 do not",
        rf"""
          {_WORD} (?<!if[ ]) I (?: ['’](?:d|ll) | [ ]would | [ ]will )?
          [ ] (?: choose | pick | select | go[ ]with ) \b
        | (?<![不果若设]) (?: 应[该当]? | 所以 | 因此 | 综上 | 最终 | 本题 | 我 )
          选择? (?![项择]) {_NOT_RULED_OUT}
        """,
        letters_only=True,
    ),
)

# Bold, quotes, brackets and LaTeX's wrappers. None of these is a line break.
MARKUP = r"""
    \\(?:boxed|text(?:bf|it|rm)?|math(?:bf|it|rm|sf)|displaystyle|left|right|q?quad)(?![a-z])
  | \\[()\[\],;!$ ] | </?(?:b|strong|em|u)>
  | [ \t\xa0*_`~$"'“”‘’()\[\]{}【】「」『』《》〔〕]
"""

LEAD_IN = rf"""
    {MARKUP} | [\s:=>→✅✔👉\ufe0f]
  | 应该 | 应当 | 可能 | 只能 | 显然 | 肯定 | 一定 | 确实 | 仍然 | 就是 | [是为应即]
  | 我认为 | 似乎 | 好像 | 大概 | 也许 | 或许 | 看起来 | 看来 | 其实 | 实际上 | [最很]有?可能
  | (?i: is | therefore | thus | then | still | indeed | actually | simply
       | clearly | obviously | definitely | probably | (?:most[ ])?likely ) (?![A-Za-z])
"""

# Trying the table only where a row can start makes it several times faster.
_CAN_START = rf"(?: {_WORD} (?=[a-z]) | (?=[\\\#<\u4e00-\u9fff]) | (?<=\}}) )"
_ROWS = "|".join(f"(?P<row{row}> {cue.pattern} )" for row, cue in enumerate(CUES))
_ANY_CUE = lazy_pattern(f"{_CAN_START} (?: {_ROWS} )", re.IGNORECASE | re.VERBOSE)
_BY_GROUP: dict[str | None, Cue] = {f"row{row}": cue for row, cue in enumerate(CUES)}
_BRACE = lazy_pattern(r"\\[{}]|[{}]")
_ANY_TAG = lazy_pattern(
    r"<(?P<slash>/)?(?:(?:final[_ ]?)?answer|答案)>|<\|(?:begin|(?P<end>end))_of_box\|>",
    re.IGNORECASE,
)
_CHECKED = lazy_pattern(r"(?:\s|\\\[){0,20}+(?:[^\n.,、;。]|[.,][0-9]){0,120}+")
_NOTHING_FOLLOWS = lazy_pattern(rf"(?:{LEAD_IN} | [.…]){{0,40}}+ \Z", re.VERBOSE)


class Place(NamedTuple):
    """Where a cue says that the answer starts. A box or a tag also says where it ends."""

    role: Role
    start: int
    end: int | None = None


class Announcements(NamedTuple):
    """What the cues of a reply come to."""

    places: list[Place]  # the most trusted first
    valid_from: int  # the text before this was withdrawn
    checks: list[range]


def announcements(text: str, *, letters: bool) -> Announcements:
    """Reads the cues of a text whose width is folded. `letters` is whether options are sought."""
    trusted: list[Place] = []
    suggested: list[Place] = []
    checks: list[range] = []
    valid_from, in_doubt = 0, False
    box_ends = _closing_braces(text) if "\\boxed" in text else {}

    for match in _ANY_CUE.finditer(text):
        cue = _BY_GROUP[match.lastgroup]
        if cue.role is Role.NONE or (cue.letters_only and not letters):
            continue
        if cue.role is Role.CHECKS:
            clause = _CHECKED.match(text, match.end()) or match
            checks.append(range(*clause.span()))
        elif cue.role is Role.DOUBTS:
            in_doubt = True
        elif cue.role is Role.WITHDRAWS:
            trusted, suggested, valid_from = [], [], match.end()
        elif cue.role is Role.SUGGESTS:
            (trusted if in_doubt and trusted else suggested).append(Place(cue.role, match.end()))
        else:
            trusted.append(_place(cue.role, match, box_ends))
            in_doubt = False

    if trusted and _is_cut_off(text, trusted):
        return Announcements([], len(text), [])
    return Announcements([*reversed(trusted), *reversed(suggested)], valid_from, checks)


def _place(role: Role, cue: re.Match[str], box_ends: dict[int, int]) -> Place:
    start = cue.end()
    if role is Role.BOX and cue[0].endswith("{"):
        return Place(role, start, box_ends.get(start))
    if role is Role.TAG:
        tag = _ANY_TAG.search(cue.string, start)
        return Place(role, start, tag.start() if tag and (tag["slash"] or tag["end"]) else None)
    return Place(Role.STATES, start)


def _closing_braces(text: str) -> dict[int, int]:
    """For each pair of braces, where its content starts and where it ends."""
    ends, opened = {}, []
    for brace in _BRACE.finditer(text):
        if brace[0] == "{":
            opened.append(brace.end())
        elif brace[0] == "}" and opened:
            ends[opened.pop()] = brace.start()
    return ends


def _is_cut_off(text: str, places: list[Place]) -> bool:
    """Whether the reply stops on its way to a new answer, which leaves no earlier one standing."""
    last = places[-1]
    if last.role is Role.BOX:
        return last.end is None
    if not _NOTHING_FOLLOWS.match(text, last.start):
        return False
    if last.role is Role.TAG or text.endswith("\\boxed"):
        return True
    # Without a doubt before it, a last "the answer is" only begins to repeat the answer.
    since = places[-2].start if len(places) > 1 else last.start
    roles = (_BY_GROUP[match.lastgroup].role for match in _ANY_CUE.finditer(text, since))
    return Role.DOUBTS in roles
