from evalbus.commands.entries import read_entry
from evalbus.evalfile.document import read_document
from evalbus_shared.domain.specs.webhooks import WebhookSpec


def test_a_webhooks_url_and_proxy_take_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "hush")
    file = tmp_path / "hook.yaml"
    file.write_text("name: ci\nurl: https://ci.example/${SECRET}\nproxy: http://u:${SECRET}@p:3128")

    _, spec = read_entry(WebhookSpec, read_document(file), datasets=None)

    assert (spec.url, spec.proxy) == ("https://ci.example/hush", "http://u:hush@p:3128")
