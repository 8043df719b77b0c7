"""What a model wrote is all still there when it is rendered."""

import html
import re

import pytest

from evalbus_gateway.console.markdown import rendered


def read(text):
    return html.unescape(re.sub("<[^>]*>", "", rendered(text))).strip()


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4 = <<2*3*4=24>>24, (a+b)*(c+d)*e and 2**3 + 4**2",
        r"\(a^* + b^*\) and \[ \{x\} \\ y \] and $z^* w^*$, so 50\% of C:\dir\*.txt",
        "So:\n\\[\na\n- b\n\n+ c \\\\\n\\]",
        "$$\nx\n=\n1. \n$$",
        "__init__ and _private_",
        "<answer>4</answer> &lt;b&gt; &amp;",
        "[1]: https://example.com/source",
        "x\n=\n4",
        "| a | b |\n|---|---|\n| 1 | 2 | 3 |",
        "| a | b |\n|---|---|\n| $|z|$ | 2 |",
    ],
)
def test_what_is_no_layout_reads_as_it_was_written(text):
    assert read(text) == text


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("**Step 1**: *add* them", "<strong>Step 1</strong>: <em>add</em>"),
        ("From $5 to **$6**, or **2*3**", "<strong>$6</strong>, or <strong>2*3</strong>"),
        ("**注意：**这是**“重点”**。", "<strong>注意：</strong>这是<strong>“重点”</strong>。"),
        ("a|b\n-|-\n1|2|3\n" * 2, "<code>a|b\n-|-\n1|2|3\na|b\n-|-\n1|2|3</code>"),
        ("5. five\n9. nine", '<li value="9">nine</li>'),
        ("Sizes:\n| a | b |\n|---|---|\n| 1 |\n| 2 | 3 |", "<td>3</td>"),
        ('```json {"a": 1}\n```', "json {&quot;a&quot;: 1}"),
        ("```python\na_b * 2\n```", '<code class="language-python">a_b * 2\n</code>'),
        ("[a_b](https://example.com/a_b)", 'href="https://example.com/a_b"'),
    ],
)
def test_layout_is_still_rendered(text, part):
    assert part in rendered(text)
