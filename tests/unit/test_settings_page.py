from evalbus_shared.platform.process.settings import Settings
from tests.support.deployment import ROOT


def row_for(name, field):
    default = str(field.default).lower() if isinstance(field.default, bool) else field.default
    shown = "" if default in (None, "") else f"`{default}`"
    return f"| `EVALBUS_{name.upper()}` | {shown} | {field.description} |"


def test_the_page_lists_every_setting_with_its_default():
    page = (ROOT / "docs/reference/settings.md").read_text().splitlines()
    rows = {line for line in page if line.startswith("| `EVALBUS_")}
    assert rows == {row_for(name, field) for name, field in Settings.model_fields.items()}
