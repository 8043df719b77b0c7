"""Fakes that play the agent, the customer and the airline of tau-bench's recorded conversations."""

import json
import re
from collections import defaultdict

from tests.support.conversations import conversation_eval
from tests.support.fake_protocols import Say

MAX_CALLS = 30


def up_to_the_last_call(messages):
    replies = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
    return messages[: replies[MAX_CALLS - 1] + 1] if len(replies) >= MAX_CALLS else messages


def after_the_system_message(messages):
    return [
        {key: value for key, value in each.items() if value is not None} for each in messages[1:]
    ]


class Replay:
    """Trials may start alike, so both system messages end in the conversation's id."""

    def __init__(self, public_data, endpoint, server):
        records = json.loads((public_data / "tau_bench" / "gpt-4o-airline.json").read_bytes())
        self.records = {f"{each['task_id']}.{each['trial']}": each for each in records}
        self._endpoint, self._server = endpoint, server
        self._ids = {}
        self._numbers = defaultdict(dict)
        names = {m["name"] for each in records for m in each["traj"] if m["role"] == "tool"}
        server.offer("reset", "grade", *sorted(names))
        endpoint.script, server.script = self._speak, self._use

    def eval(self, concurrency):
        def model(name):
            return self._endpoint.model(name, limits={"concurrency": concurrency})

        rows = [
            {
                "id": id,
                "policy": each["traj"][0]["content"],
                "wish": each["info"]["task"]["instruction"],
            }
            for id, each in self.records.items()
        ]
        environment = {"mcp": self._server.url, "setup": "reset", "verify": "grade"}
        customer = "{{ wish }} End with ###STOP###. [{{ id }}]"
        return conversation_eval(
            model("agent"),
            rows,
            prompt={"system": "{{ policy }}[{{ id }}]"},
            environment=environment | {"ends": ["transfer_to_human_agents"]},
            user={"model": model("customer"), "prompt": customer, "stop": "###STOP###"},
        )

    def recorded(self, id):
        return after_the_system_message(up_to_the_last_call(self.records[id]["traj"]))

    def count(self, role):
        return sum(m["role"] == role for id in self.records for m in self.recorded(id))

    def check(self, outcome):
        assert len(outcome.samples) == 200
        for line in outcome.samples:
            transcript = [message.model_dump() for message in line.transcript]
            assert after_the_system_message(transcript) == self.recorded(line.id), line.id
        reward = outcome.figure("environment.reward")
        assert (round(reward.value, 3), reward.n) == (0.420, 200)

    def _messages(self, id, role):
        return [message for message in self.records[id]["traj"] if message["role"] == role]

    def _speak(self, call):
        id = re.search(r"\[([\d.]+)\]\Z", call.heard.system)[1]
        said = sum(message["role"] == "assistant" for message in call.body["messages"])
        if call.model == "customer":
            return self._messages(id, "user")[said]["content"]
        reply = self._messages(id, "assistant")[said]
        return Say(reply["content"], message={"tool_calls": reply.get("tool_calls")})

    def _use(self, use):
        if use.name == "reset":
            self._ids[use.session] = use.arguments["row"]["id"]
            return "ready"
        id = self._ids[use.session]
        if use.name == "grade":
            is_faithful = after_the_system_message(use.arguments["messages"]) == self.recorded(id)
            return {"reward": self.records[id]["reward"] if is_faithful else -1}
        # A repeated call has the same number, and so gets the same result.
        numbers = self._numbers[use.session]
        return self._messages(id, "tool")[numbers.setdefault(use.number, len(numbers))]["content"]
