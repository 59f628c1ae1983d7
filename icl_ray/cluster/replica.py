"""One replica of the System 2 pool."""

import asyncio
from typing import Annotated, Any, Self

import ray
import torch
from pydantic import Base64Bytes, Field, StringConstraints, ValidationError, model_validator
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

from icl_ray.cluster.connection import adopt_path
from icl_ray.data.images import decode
from icl_ray.errors import UserError
from icl_ray.hardware import cores
from icl_ray.settings import Settings
from icl_ray.system2.answers import Question, answer
from icl_ray.system2.backends import Model

MAX_REQUEST_BYTES = 8 * 2**20

_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class _Body(Settings):
    image: Base64Bytes
    names: Annotated[tuple[_Name, ...], Field(max_length=100)] = ()
    prompt: Annotated[str, Field(max_length=4000)] = ""

    @model_validator(mode="after")
    def _one_question(self) -> Self:
        if bool(self.names) == bool(self.prompt):
            raise ValueError("give either names or a prompt")
        return self


class Replica:
    def __init__(self, model: dict[str, Any], threads: int, batch_size: int, path: list[str]) -> None:
        adopt_path(path)
        torch.set_num_threads(threads or cores())
        spec = Model.model_validate(model)
        self.backend = spec.kind(spec)
        self.ask.set_max_batch_size(batch_size)

    async def ping(self) -> float:
        """Wakes a pool that has scaled to zero, and keeps it awake. Returns the GPUs that a replica holds."""
        return ray.get_runtime_context().get_assigned_resources().get("GPU", 0)

    @serve.batch(batch_wait_timeout_s=0.02)
    async def ask(self, questions: list[Question]) -> list[Any]:
        return await asyncio.to_thread(answer, self.backend, questions)

    async def __call__(self, request: Request) -> JSONResponse:
        if request.method != "POST":
            return JSONResponse({"error": "use POST"}, 405)
        data = bytearray()
        async for chunk in request.stream():
            data += chunk
            if len(data) > MAX_REQUEST_BYTES:
                return JSONResponse({"error": f"the request is over the limit of {MAX_REQUEST_BYTES:,} bytes"}, 413)
        try:
            body = _Body.model_validate_json(data)
            await asyncio.to_thread(decode, body.image, "the image")  # here, so that it cannot fail a whole batch
        except ValidationError as error:
            first = error.errors()[0]
            return JSONResponse({"error": f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}"}, 400)
        except UserError as error:
            return JSONResponse({"error": str(error)}, 400)
        if not (self.backend.can_score if body.names else self.backend.can_generate):
            return JSONResponse({"error": f"this model cannot {'score names' if body.names else 'generate'}"}, 400)
        reply = await self.ask(Question(body.image, body.names, body.prompt))
        return JSONResponse({"model": self.backend.spec.model, "scores" if body.names else "text": reply})
