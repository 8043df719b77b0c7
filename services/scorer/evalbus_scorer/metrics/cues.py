"""The words that announce a final answer, and what may stand between them and that answer."""

import re

_CUE = re.compile(
    r"""
      答案 (?! [。!] | \s{0,9}\Z )                     # but "B是正确答案。" announces nothing
    | 故选 (?! 项 )                                    # nor does "故选项A错误"
    | (?<![a-z]) answer (?: [*_\s]{1,9} is (?![a-z']) | [*_"'\s]{0,9} : )
    | \#{4} (?! \# | [ ]? \d{1,2} [.、)] [ *]{0,3} [^\W\d] )   # nor a numbered Markdown heading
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
    {MARKUP} | [\s:=>] | 应该 | 应当 | 可能 | 就是 | [是为应即]
  | (?i:is|therefore|thus|then|clearly|probably|(?:most[ ])?likely)(?![A-Za-z])
"""


def cue_ends(text: str) -> list[int]:
    """Where each cue ends, the last one first. The text's width must be folded."""
    return [cue.end() for cue in _CUE.finditer(text)][::-1]
