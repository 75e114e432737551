"""OpenRLHF's requests for rewards, as records."""

import re
from typing import Any

from pydantic import BaseModel, Field

from georeason_jax.core.errors import InputError

_SPECIAL = r"<[|\uff5c][\w\u2581]{2,40}[|\uff5c]>|<(?:start|end)_of_turn>|</?s>|<bos>"
# A role's name after a special token, or as one.
_ROLE = re.compile(
    rf"(?:(?:{_SPECIAL})|<[|\uff5c])((?i:system|user|assistant|model))(?:[|\uff5c]>|(?=\n|<))"
)
_OPENING = 64  # Characters of a query by which it is found in a prompt that was cut.


class Queries(BaseModel):
    query: list[str] = Field(description="Each prompt followed by its answer.")
    prompts: list[str] = Field(description="Each prompt, with or without its chat template.")
    labels: list[Any] | None = Field(None, description="Each prompt's reference, if it has one.")

    def records(self) -> list[dict[str, Any]]:
        labels = self.labels or [None] * len(self.query)
        if not len(self.query) == len(self.prompts) == len(labels):
            raise InputError("query, prompts and labels must be equally long")
        return [
            {"prompt": _messages(prompt), "response": _answer(query, prompt), "reference": label}
            for query, prompt, label in zip(self.query, self.prompts, labels, strict=True)
        ]


class Rewards(BaseModel):
    rewards: list[float] = Field(description="The chance that each answer is right.")


def _answer(query: str, prompt: str) -> str:
    """What follows the prompt, of which the trainer may have dropped the start."""
    if prompt and prompt in query:
        return query.partition(prompt)[2]
    kept = prompt[max(prompt.find(query[:_OPENING]), 0) :]
    if not query.startswith(kept):
        raise InputError("a query does not start with its prompt, so its answer cannot be found")
    return query.removeprefix(kept)


def _messages(prompt: str) -> str | list[dict[str, str]]:
    """Takes off the policy's chat template, since the detector's model has its own."""
    opening, *parts = _ROLE.split(prompt)
    turns = [("system", opening), *zip(parts[::2], parts[1::2], strict=True)]
    messages = [
        {"role": role.lower().replace("model", "assistant"), "content": content}
        for role, text in turns
        if (content := re.sub(_SPECIAL, "", text).strip())
    ]
    return messages if any(message["role"] == "user" for message in messages) else prompt
