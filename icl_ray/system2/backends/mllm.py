"""Any image-text-to-text model of transformers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence

from icl_ray.errors import UserError
from icl_ray.files import read_json
from icl_ray.hardware import DTYPES
from icl_ray.models.cpu import pack_linear_layers
from icl_ray.models.weights import find_weights, quiet_transformers
from icl_ray.system2.backends import REMEMBERED_NAMES, HubBackend, Model, ModelSettings

QUESTION = "What is in this image?"
ANSWER = " This is a photo of {article} {name}"
NEW_TOKENS = 32
BLANK = Image.new("RGB", (224, 224), (128, 128, 128))


class MultimodalLLM(HubBackend):
    can_score = can_generate = True

    def __init__(self, model: Model) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        super().__init__(model)
        quiet_transformers()
        folder = find_weights(model.model, model.revision).folder
        self.processor = AutoProcessor.from_pretrained(folder)
        self.network = AutoModelForImageTextToText.from_pretrained(
            folder,
            dtype=DTYPES[model.precision],
            device_map="auto" if model.device == "cuda" else None,  # spans all the GPUs of the replica
        )
        pack_linear_layers(self.network)
        self.priors: dict[str, float] = {}
        self.options: dict[str, Any] = {"padding": True, "padding_side": "left"}
        if tile := getattr(self.processor.image_processor, "max_image_size", None):
            self.options |= {"do_image_splitting": False, "size": tile}  # one tile, not 17 of an enlarged image

    @classmethod
    def revision(cls, settings: ModelSettings) -> str:
        weights = find_weights(str(settings.model), settings.revision)
        if not any("vision" in key or "visual" in key for key in read_json(weights.folder / "config.json") or {}):
            raise UserError(f"system2.model={settings.model} is not a model of both images and text")
        return weights.revision

    @torch.inference_mode()
    def generate(self, images: Sequence[Image.Image], prompts: Sequence[str]) -> list[str]:
        inputs = self._inputs(images, prompts)
        tokens = self.network.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
        return self.processor.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    def score(self, images: Sequence[Image.Image], names: Sequence[Sequence[str]]) -> list[list[float]]:
        """How much likelier the image makes each name than a blank one does, which cancels the name's own rarity."""
        if len(self.priors) > REMEMBERED_NAMES:
            self.priors.clear()
        if new := sorted({name for row in names for name in row} - self.priors.keys()):
            for some in (new[start : start + 128] for start in range(0, len(new), 128)):
                self.priors.update(zip(some, self.likelihoods([BLANK], [some])[0], strict=True))
        # Images of one size give prompts of one length, so each model's own position ids hold without padding.
        groups = defaultdict(list)
        for index, image in enumerate(images):
            groups[None if "size" in self.options else image.size].append(index)
        scores: dict[int, list[float]] = {}
        for group in groups.values():
            scores |= zip(group, self.likelihoods([images[i] for i in group], [names[i] for i in group]), strict=True)
        return [
            [score - self.priors[name] for score, name in zip(scores[i], row, strict=True)]
            for i, row in enumerate(names)
        ]

    @torch.inference_mode()
    def likelihoods(self, images: Sequence[Image.Image], names: Sequence[Sequence[str]]) -> list[list[float]]:
        """Each image and the question are read once; its names continue from that cache."""
        prompt = self.network(**self._inputs(images, [QUESTION] * len(images)), use_cache=True, logits_to_keep=1)
        width = max(map(len, names))
        answers = [
            ANSWER.format(article="an" if name[0].lower() in "aeiou" else "a", name=name)
            for row in names
            for name in (*row, *row[:1] * (width - len(row)))  # type: ignore[operator, misc]
        ]
        ids = self.processor.tokenizer(answers, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        targets = pad_sequence([torch.tensor(row) for row in ids], True, -100).to(self.network.device)
        prompt.past_key_values.batch_repeat_interleave(width)
        rest = self.network(input_ids=targets[:, :-1].clamp(min=0), cache=prompt.past_key_values)
        logits = torch.cat([prompt.logits.repeat_interleave(width, 0), rest.logits], 1).float()
        surprise = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        totals = (-surprise.view(len(images), width, -1).sum(2)).tolist()
        return [total[: len(row)] for total, row in zip(totals, names, strict=True)]

    def _inputs(self, images: Sequence[Image.Image], prompts: Sequence[str]) -> Any:
        chats = [
            [
                {
                    "role": "user",
                    "content": [{"type": "image", "image": image}, {"type": "text", "text": self._text(text)}],
                }
            ]
            for image, text in zip(images, prompts, strict=True)
        ]
        inputs = self.processor.apply_chat_template(
            chats,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs=dict(self.options),
        )
        return inputs.to(self.network.device, self.network.dtype)

    def _text(self, text: str) -> str:
        """Break up anything that the tokenizer would take for a control token."""
        for token in self.processor.tokenizer.get_added_vocab():
            if len(token.strip()) > 1:
                text = text.replace(token, f"{token[0]} {token[1:]}")
        return text
