from datetime import timedelta
from typing import get_args

import jsonschema_rs

from evalbus_reporter.events.deliveries import Delivery
from evalbus_reporter.events.webhooks import signed_headers
from evalbus_shared.domain.asyncapi import asyncapi_document
from evalbus_shared.domain.base import now
from evalbus_shared.domain.events import BenchmarkNews, Event, event_source
from evalbus_shared.domain.specs.webhooks import EventType


def test_a_signature_is_that_of_the_standard_webhooks_libraries():
    headers = signed_headers(
        "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
        "msg_p5jXN8AQM9LWM0D4loKWxJek",
        1614265330,
        b'{"test": 2432232314}',
    )
    assert headers["webhook-signature"] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_a_delivery_is_tried_ten_times_in_about_a_day():
    attempts = [Delivery(webhook="w", entry="e", due=now())]
    while retry := attempts[-1].retry(failed_at=attempts[-1].due):
        attempts.append(retry)
    assert len(attempts) == 10
    assert timedelta(hours=24) < attempts[-1].due - attempts[0].due < timedelta(hours=26)
    assert sorted(attempts, key=Delivery.key) == attempts


def test_the_asyncapi_document_describes_each_type_of_event():
    document = asyncapi_document()
    assert set(document["channels"]) == set(get_args(EventType))
    event = Event(
        id="1",
        source=event_source("team"),
        type="benchmark.published",
        subject="faq",
        data=BenchmarkNews(benchmark="faq"),
    )

    def fits(kind):
        payload = document["channels"][kind]["messages"][kind]["payload"]
        schema = payload | {"components": document["components"]}
        return jsonschema_rs.is_valid(schema, event.model_dump(mode="json"))

    assert [kind for kind in document["channels"] if fits(kind)] == ["benchmark.published"]
