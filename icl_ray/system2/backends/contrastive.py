"""A contrastive image-text model, such as SigLIP or CLIP, as a scorer of class names."""

from collections.abc import Sequence
from hashlib import sha256

import torch
from cachetools import LRUCache
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from icl_ray.hardware import DTYPES
from icl_ray.models.cpu import pack_linear_layers
from icl_ray.models.weights import find_weights, quiet_transformers
from icl_ray.system2.backends import REMEMBERED_NAMES, HubBackend, Model

CAPTION = "a photo of a {name}."
REMEMBERED_IMAGES = 50_000


class ContrastiveScorer(HubBackend):
    can_score = True

    def __init__(self, model: Model) -> None:
        from transformers import AutoModel, AutoProcessor

        super().__init__(model)
        quiet_transformers()
        folder = find_weights(model.model, model.revision).folder
        self.processor = AutoProcessor.from_pretrained(folder)
        self.network = AutoModel.from_pretrained(folder, dtype=DTYPES[model.precision]).to(model.device)
        pack_linear_layers(self.network)
        self.captions: dict[str, Tensor] = {}
        self.queries: LRUCache[tuple[tuple[int, int], bytes], Tensor] = LRUCache(REMEMBERED_IMAGES)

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
        return [
            (torch.stack([self.captions[name] for name in row]) @ query).tolist()
            for query, row in zip(self._queries(images), names, strict=True)
        ]

    def _queries(self, images: Sequence[Image.Image]) -> list[Tensor]:
        """Runs that share a pool find the same images hard, with other candidates, so embeddings are kept."""
        keys, network = [(image.size, sha256(image.tobytes()).digest()) for image in images], self.network
        known = {key: self.queries[key] for key in keys if key in self.queries}
        if new := {key: image for key, image in zip(keys, images, strict=True) if key not in known}:
            pixels = self.processor.image_processor(list(new.values()), return_tensors="pt")
            embedded = network.get_image_features(**pixels.to(network.device, network.dtype)).pooler_output
            known |= zip(new, F.normalize(embedded.float()) * network.logit_scale.exp(), strict=True)
            self.queries.update(known)
        return [known[key] for key in keys]
