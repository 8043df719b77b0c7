"""What comes with the installation: metrics, preset tasks and preset rubrics."""

from evalbus_gateway.call import Call
from evalbus_gateway.routes import INSTALLATION, Routes
from evalbus_shared import presets
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.judging import ListPresetRubrics
from evalbus_shared.contracts.scoring import ListMetrics, MetricInfo
from evalbus_shared.specs.base import Spec
from evalbus_shared.specs.judging import Language, RubricSpec

routes = Routes("Built in", INSTALLATION)


class LanguageQuery(Spec):
    language: Language = "en"


@routes.get("/metrics", "viewer")
async def list_metrics(call: Call) -> Page[MetricInfo]:
    """List the metrics, with their figures and options."""
    return Page(items=await call.ask(ListMetrics()))


@routes.get("/presets", "viewer")
async def list_presets(call: Call) -> Page[presets.PresetInfo]:
    """List the public benchmarks that a task can name as its `preset`."""
    return Page(items=presets.describe())


@routes.get("/rubric-presets", "viewer")
async def list_rubric_presets(call: Call, query: LanguageQuery) -> Page[RubricSpec]:
    """List the preset rubrics."""
    return Page(items=await call.ask(ListPresetRubrics(language=query.language)))
