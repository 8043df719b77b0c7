"""Any application that takes and gives JSON: the user writes the body, and finds the answer."""

from collections.abc import Iterator, Mapping

from pydantic import JsonValue
from yarl import URL

from evalbus_shared.calling.protocols.base import WireProtocol
from evalbus_shared.calling.protocols.failures import CallError, Fault
from evalbus_shared.calling.protocols.loose_json import mapping, shallow
from evalbus_shared.calling.protocols.openai_chat import tokens_in
from evalbus_shared.domain.chat import ChatRequest, Completion
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.text import prompting
from evalbus_shared.domain.text.jsonpaths import NoMatchError, compile_path
from evalbus_shared.domain.text.replies import as_text


class Custom(WireProtocol):
    sends_model = False

    def url(self, base: URL) -> URL:
        return base

    def encode(self, request: ChatRequest) -> JsonValue:
        variables = prompting.body_variables(request.messages, request.variables)
        if request.tools:
            variables["tools"] = list(request.tools)
        body = prompting.render_body(self.endpoint.body, variables)
        return {**body, **self.endpoint.params} if isinstance(body, dict) else body

    def decode(self, reply: JsonValue, headers: Mapping[str, str]) -> Completion:
        try:
            answer = compile_path(self.endpoint.answer_path or "$").value(shallow(reply))
        except NoMatchError as error:
            # It is scrubbed before it is cut short, so a reply that is no object is shown whole.
            detail = (
                str(error)
                if isinstance(reply, dict)
                else say("call.reply_is", reply=as_text(reply))
            )
            raise CallError(Fault.REFUSED, say("cause.no_answer_at_path"), detail) from None
        if answer in (None, ""):
            self.refuse_error(mapping(reply))
        value = None if isinstance(answer, str) else answer
        return Completion(text=as_text(answer), value=value, tokens=tokens_in(mapping(reply)))

    def warnings(self) -> Iterator[str]:
        if self.endpoint.params and not isinstance(self.endpoint.body, dict):
            yield say("call.params_need_mapping")
