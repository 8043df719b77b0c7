"""The words that announce a final answer, and what may stand between them and that answer."""

import re

# What follows the #### of a Markdown heading: a numbered title, or words with text below them.
_HEADING = r"""
    \# | [ ]? \d{1,2} [.、)] [ *]{0,3} [^\W\d]
  | [ *(]{0,4}+ (?=[^\W\d]) (?> [^\n]{0,20}? (?-i:[^\W\dA-O]){2} ) [^\n]{0,200}+ \n \s{0,9}+ \S
"""
_RULED_OUT = r"[ ]? [A-O] [A-O、,和与]{0,9} [都均是]? (?:不对|不正确|错)"

_CUE = re.compile(
    rf"""
      答案 (?<!错误答案) (?! [。!] | \s{{0,9}}\Z | {_RULED_OUT} )  # not "B是正确答案。"
    | 故选 (?! 项 )                                               # nor "故选项A错误"
    | (?<![a-z]) answer (?<!wrong[ ]answer) (?<!incorrect[ ]answer)
      (?: [*_\s]{{1,9}} is (?![a-z']) | [*_"'\s]{{0,9}} : )
    | \#{{4}} (?!{_HEADING})
    | \\boxed
    """,
    re.IGNORECASE | re.VERBOSE,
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
  | (?i: is | therefore | thus | then | still | indeed | actually | simply
       | clearly | obviously | definitely | probably | (?:most[ ])?likely ) (?![A-Za-z])
"""


def cue_ends(text: str) -> list[int]:
    """Where each cue ends, the last one first. The text's width must be folded."""
    return [cue.end() for cue in _CUE.finditer(text)][::-1]
