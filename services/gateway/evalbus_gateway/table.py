"""The route table: every operation of the HTTP API, in the order of its documentation."""

from evalbus_gateway.api import (
    account,
    adapters,
    benchmarks,
    datasets,
    dependants,
    events,
    groups,
    history,
    installation,
    listings,
    members,
    models,
    outputs,
    prompts,
    quotas,
    reports,
    review,
    rubrics,
    runs,
    webhooks,
)

SECTIONS = (
    models.routes,
    prompts.routes,
    rubrics.routes,
    adapters.routes,
    datasets.routes,
    benchmarks.routes,
    dependants.routes,
    runs.routes,
    reports.routes,
    history.routes,
    review.routes,
    outputs.routes,
    events.routes,
    webhooks.routes,
    listings.routes,
    quotas.routes,
    account.routes,
    members.routes,
    groups.routes,
    installation.routes,
)

ROUTES = [route for section in SECTIONS for route in section.declared]
