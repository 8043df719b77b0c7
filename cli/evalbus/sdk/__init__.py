"""`evalbus.Client` and its parts, one for each group of routes."""

import yaml

from evalbus_shared.domain.messages import CodedText, plain


def _as_text(dumper: yaml.representer.SafeRepresenter, message: CodedText) -> yaml.Node:
    return dumper.represent_str(plain(message))


# PyYAML goes by a value's exact type, and a program may well write a note or an error with it.
yaml.representer.SafeRepresenter.add_representer(CodedText, _as_text)
yaml.representer.Representer.add_representer(CodedText, _as_text)
