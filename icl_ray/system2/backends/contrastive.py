"""A contrastive image-text model, such as SigLIP or CLIP, as a scorer of class names."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from icl_ray.hardware import DTYPES
from icl_ray.models.weights import find_weights, quiet_transformers
from icl_ray.system2.backends import REMEMBERED_NAMES, HubBackend, Model

CAPTION = "a photo of a {name}."


class ContrastiveScorer(HubBackend):
    can_score = True

    def __init__(self, model: Model) -> None:
        from transformers import AutoModel, AutoProcessor

        super().__init__(model)
        quiet_transformers()
        folder = find_weights(model.model, model.revision).folder
        self.processor = AutoProcessor.from_pretrained(folder)
        self.network = AutoModel.from_pretrained(folder, dtype=DTYPES[model.precision]).to(model.device)
        self.captions: dict[str, Tensor] = {}

    @torch.inference_mode()
    def score(self, images: Sequence[Image.Image], names: Sequence[Sequence[str]]) -> list[list[float]]:
        network = self.network
        if len(self.captions) > REMEMBERED_NAMES:
            self.captions.clear()
        if new := sorted({name for row in names for name in row} - self.captions.keys()):
            text = self.processor.tokenizer(
                [CAPTION.format(name=name.lower()) for name in new],
                padding="max_length",
                max_length=network.config.text_config.max_position_embeddings,
                truncation=True,
                split_special_tokens=True,
                return_tensors="pt",
            )
            embedded = network.get_text_features(**text.to(network.device)).pooler_output
            self.captions.update(zip(new, F.normalize(embedded.float()), strict=True))
        pixels = self.processor.image_processor(list(images), return_tensors="pt").to(network.device, network.dtype)
        queries = F.normalize(network.get_image_features(**pixels).pooler_output.float()) * network.logit_scale.exp()
        return [
            (torch.stack([self.captions[name] for name in row]) @ query).tolist()
            for query, row in zip(queries, names, strict=True)
        ]
