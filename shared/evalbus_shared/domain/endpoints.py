"""How to call a model, and the secrets that are fetched apart from it."""

from operator import not_

from pydantic import Field, JsonValue

from evalbus_shared.domain.base import Message, Request
from evalbus_shared.domain.functions import Function
from evalbus_shared.domain.specs.auth import Auth
from evalbus_shared.domain.specs.models import Limits, ModelSpec, Price, UsagePaths
from evalbus_shared.domain.specs.protocols import IMPLIED, CalledProtocol

OUTPUT_LIMITS = (
    "max_completion_tokens",
    "max_tokens",
    "max_new_tokens",
    "max_output_tokens",
    "maxOutputTokens",
)


class Credential(Message):
    """The parts of a model that may be secret. A URL can carry a key in its query."""

    url: str = Field(repr=False)
    api_key: str | None = Field(None, repr=False)
    auth: Auth | None = Field(None, repr=False)
    headers: dict[str, str] = Field({}, repr=False)
    proxy: str | None = Field(None, repr=False)
    secrets: dict[str, str | int] = Field(
        {}, repr=False, description="Those of `params` and `body`, by place."
    )


class GetCredential(Request[str]):
    """Asks the registry for the present `Credential` behind a reference, still encrypted."""

    reference: str


class Endpoint(Message):
    """How to call a model. The secrets in `url`, `proxy`, `params` and `body` are masked here."""

    protocol: CalledProtocol
    url: str
    model: str
    credential: str
    pool: str
    params: dict[str, JsonValue] = {}
    stream: bool = False
    batch: bool = False
    limits: Limits = Field(default_factory=Limits)
    price: Price | None = None
    body: JsonValue = None
    answer_path: str | None = None
    transcript: str | None = None
    traces: str | None = Field(None, exclude_if=not_)
    capture: dict[str, str] = {}
    usage_paths: UsagePaths | None = None
    proxy: str | None = None
    echoes: bool = Field(False, description="It gives its prompt's log-probabilities.")
    routing: str | None = Field(
        None,
        description="A hash of the headers and query values that are no secrets, which may choose "
        "the model. Empty if there are none, and null if it was not recorded.",
    )
    shown_url: str | None = Field(
        None,
        exclude_if=not_,
        description="With the query values that cannot be secret, if it has any. It is only for "
        "reading, and no part of any identity.",
    )
    more_credentials: list[str] = Field(
        [],
        exclude_if=not_,
        description="Those of its `vary` and of its task. Their `secrets` replace the model's.",
    )
    function: Function | None = Field(
        None, exclude_if=not_, description="A worker serves it, so it has no URL or credential."
    )

    @property
    def is_prompted(self) -> bool:
        """False for a team's own code, which is given a row."""
        return self.protocol not in IMPLIED

    @property
    def shows_its_steps(self) -> bool:
        """Whether an application tells what it did for a reply, in that reply or in its spans."""
        return bool(self.transcript or self.traces)

    @property
    def is_billed(self) -> bool:
        """Whether a cap on cost must know its price."""
        return self.is_prompted or self.price is not None

    def with_params(self, params: dict[str, JsonValue]) -> "Endpoint":
        """A cap on the answer replaces the endpoint's, under the name that it has there."""
        own_name = next((name for name in OUTPUT_LIMITS if name in self.params), None)
        renamed = {
            own_name if own_name and name in OUTPUT_LIMITS else name: value
            for name, value in params.items()
        }
        return self.model_copy(update={"params": self.params | renamed})


def sent_in_body(model: ModelSpec | Endpoint) -> dict[str, JsonValue]:
    return {"params": model.params, "body": model.body}
