"""`POST /v1/systemone`: the common protocol of single-pass decision models."""

import json
import uuid
from typing import Annotated, Any, Literal, TypeAlias

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field

from triage_router.api.base.body import JsonRoute
from triage_router.api.base.context import Serving
from triage_router.api.base.replies import WITH_BODY, Reply, refusals
from triage_router.api.base.schemas import at_most
from triage_router.policies.base.text import normalise
from triage_router.service.questions import Answer, as_query

MAX_QUESTIONS = 32
MAX_CRITERIA = 255

routes = APIRouter(route_class=JsonRoute, tags=["questions"], responses=refusals(*WITH_BODY, 422, 503))

Content: TypeAlias = str | dict[str, Any] | list[Any]


def _words(content: Content | None) -> str:
    plain = (
        content
        if isinstance(content, str)
        else ""
        if content is None
        else json.dumps(content, ensure_ascii=False)
    )
    return normalise(plain)


def _option(name: str, meaning: Content | None) -> str:
    return ": ".join(filter(None, [_words(name), _words(meaning)]))


def _confidence(probabilities: list[float]) -> float:
    """The protocol's measure: 0 when all are equal and 1 when one has all. It is not a chance of being right."""
    count = len(probabilities)
    return max((count * max(probabilities) - 1) / (count - 1), 0.0) if count > 1 else 1.0


class ChoiceQuestion(BaseModel):
    type: Literal["choice"]
    instructions: Content | None = None
    criteria: Annotated[
        dict[str, Content | None], Field(min_length=1, max_length=MAX_CRITERIA), at_most(MAX_CRITERIA)
    ]

    def options(self) -> list[str]:
        return [_option(name, meaning) for name, meaning in self.criteria.items()]

    def read(self, probabilities: list[float]) -> dict[str, Any]:
        named = dict(zip(self.criteria, probabilities, strict=True))
        best = max(named, key=named.__getitem__)
        return {"choice": best, "confidence": _confidence(probabilities), "probabilities": named}


class NoulCriteria(BaseModel):
    true: Content | None = None
    false: Content | None = None


class NoulQuestion(BaseModel):
    type: Literal["noul"]
    instructions: Content | None = None
    criteria: NoulCriteria | None = None

    def options(self) -> list[str]:
        criteria = self.criteria or NoulCriteria()
        return [_option("yes", criteria.true), _option("no", criteria.false)]

    def read(self, probabilities: list[float]) -> dict[str, Any]:
        return {"noul": probabilities[0]}


class ScoreQuestion(BaseModel):
    type: Literal["score"]
    instructions: Content | None = None
    criteria: list[Content] = Field(min_length=1, max_length=MAX_CRITERIA)

    def options(self) -> list[str]:
        return [_words(level) for level in self.criteria]

    def read(self, probabilities: list[float]) -> dict[str, Any]:
        return {
            "score": sum(level * share for level, share in enumerate(probabilities)),
            "confidence": _confidence(probabilities),
            "legend": {str(level): meaning for level, meaning in enumerate(self.criteria)},
            "probabilities": {str(level): share for level, share in enumerate(probabilities)},
        }


Question = Annotated[ChoiceQuestion | NoulQuestion | ScoreQuestion, Field(discriminator="type")]


class QuestionsBody(BaseModel):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "state": "I was charged twice.",
                    "questions": {"billing": {"type": "noul", "instructions": "Is this about billing?"}},
                }
            ]
        }
    )

    model: str | None = Field(None, description="Ignored. The reply names the model that answered.")
    state: Content
    questions: Annotated[
        dict[str, Question], Field(min_length=1, max_length=MAX_QUESTIONS), at_most(MAX_QUESTIONS)
    ]
    assets: None = Field(None, description="Images are not supported.")


class Answered(BaseModel):
    type: Literal["choice", "noul", "score"]
    choice: str | None = None
    noul: float | None = Field(None, description="The probability of yes.")
    score: float | None = Field(None, description="The expected level, from 0.")
    confidence: float | None = None
    legend: dict[str, Content] | None = None
    probabilities: dict[str, float] | None = None
    unread: int = Field(description="Characters in the middle of the state that the model had no room for.")
    scored: bool = Field(description="False if the model's server gave only its pick, which then reads as 1.")


class Answers(BaseModel):
    model: str = Field(examples=["google/flan-t5-base"])
    usage: dict[str, int] = Field(description="Empty: tokens are not counted.")
    answers: dict[str, Answered] = Field(
        examples=[{"billing": {"type": "noul", "noul": 0.93, "unread": 0, "scored": True}}]
    )


def _answered(question: Question, answer: Answer) -> dict[str, Any]:
    extra = {"unread": answer.unread, "scored": answer.scored}
    return {"type": question.type, **question.read(answer.probabilities), **extra}


@routes.post("/v1/systemone", response_model=Answers)
async def ask(body: QuestionsBody, service: Serving) -> Response:
    """Asks a language model questions about a text. Its probabilities are not calibrated or certified."""
    state = _words(body.state)
    # The question comes last, where an excerpt of a long state keeps it.
    queries = [
        as_query(f"{state} {_words(question.instructions)}".strip(), question.options())
        for question in body.questions.values()
    ]
    answers = map(_answered, body.questions.values(), await service.questions.ask(queries))
    named = dict(zip(body.questions, answers, strict=True))
    reply = {"model": service.questions.tier().spec.model, "usage": {}, "answers": named}
    return Reply(reply, headers={"x-typesafe-request-id": uuid.uuid4().hex})
