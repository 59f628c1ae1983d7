"""An OpenAI-compatible chat endpoint, such as vLLM's."""

import base64
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import requests
from PIL import Image
from urllib3.util import Retry

from icl_ray.data.images import encode
from icl_ray.errors import UserError
from icl_ray.system2.backends import Backend, Model, ModelSettings

KEY_VARIABLE = "OPENAI_API_KEY"
NEW_TOKENS = 32
LONGEST_SIDE = 1024


class OpenAIEndpoint(Backend):
    can_generate = remote = True

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.session = requests.Session()
        retry = Retry(4, backoff_factor=0.5, allowed_methods=None, status_forcelist=(429, 500, 502, 503, 504))
        self.session.mount(str(model.url), requests.adapters.HTTPAdapter(max_retries=retry))

    @classmethod
    def revision(cls, settings: ModelSettings) -> str | None:
        if not settings.url:
            raise UserError("system2.backend=openai needs system2.url")
        return settings.revision

    def generate(self, images: Sequence[Image.Image], prompts: Sequence[str]) -> list[str]:
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self._ask, images, prompts))

    def _ask(self, image: Image.Image, prompt: str) -> str:
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        url = "data:image/png;base64," + base64.b64encode(encode(image)).decode()
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": prompt}]
        body: dict[str, Any] = {"model": self.spec.model, "messages": [{"role": "user", "content": content}]}
        key = os.environ.get(KEY_VARIABLE, "").strip()
        # Neither the server's words nor the library's go into a message: both can quote the key.
        try:
            response = self.session.post(
                f"{self.spec.url}/chat/completions",
                json=body | {"temperature": 0, "max_tokens": NEW_TOKENS},
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=(10, 300),
            )
        except (requests.RequestException, ValueError) as error:
            raise ConnectionError(f"no answer from {self.spec.url} ({type(error).__name__})") from None
        if not response.ok:
            raise ConnectionError(
                f"{self.spec.url} answered {response.status_code}; check the model and {KEY_VARIABLE}"
            )
        return response.json()["choices"][0]["message"]["content"] or ""
