"""Pretrained models from the hub."""

import http.server
import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import answers, free_port, run, wait_until
from PIL import Image
from sklearn.datasets import load_sample_image

import icl_ray
from icl_ray.hardware import pick_here
from icl_ray.models.backbones import Backbone, BackboneSettings, describe_backbone
from icl_ray.models.weights import SMALL_MLLM, SMALL_VIT
from icl_ray.system2.backends import ModelSettings, describe_model, mllm

FLOWER, TEMPLE = (Image.fromarray(load_sample_image(name)) for name in ("flower.jpg", "china.jpg"))
NAMES = ["flower", "chinese temple", "elephant"]


def load(model, **more):
    described = describe_model(ModelSettings(model=model, device="cpu", precision="fp32", **more), pick_here)
    return described.kind(described)


@pytest.fixture(autouse=True)
def _two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def test_icl_learns_the_embedded_dataset():
    """Chance is 10, and forgetting all but the last task gives at most 20."""
    assert run({"system2.model": "none"})["class_il"] >= 60


def test_a_timm_backbone_gives_what_timm_gives():
    import timm

    spec, model = (
        describe_backbone(BackboneSettings(name=SMALL_VIT)),
        timm.create_model(f"hf-hub:{SMALL_VIT}", True).eval(),
    )
    theirs = model.forward_features(
        timm.data.create_transform(**timm.data.resolve_model_data_config(model))(FLOWER)[None]
    )
    torch.testing.assert_close(
        Backbone(spec, True).tokens(spec.preprocessing(FLOWER)[None], "all"), theirs, atol=1e-3, rtol=0
    )


def test_a_transformers_backbone_gives_what_transformers_gives(tmp_path):
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    config = ViTConfig(hidden_size=24, num_hidden_layers=5, num_attention_heads=2, intermediate_size=32, image_size=32)
    model, processor = ViTModel(config).eval(), ViTImageProcessor(size={"height": 32, "width": 32})
    model.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    spec, theirs = (
        describe_backbone(BackboneSettings(name=str(tmp_path))),
        model(**processor(FLOWER, return_tensors="pt"))[0],
    )
    torch.testing.assert_close(
        Backbone(spec, True).tokens(spec.preprocessing(FLOWER)[None], "all"), theirs, atol=0.05, rtol=0
    )
    small = {"backbone.name": str(tmp_path), "data.train_per_class": 3, "data.test_per_class": 1, "method.epochs": 1}
    for attached in (
        {"method": "l2p"},
        {"method": "dualprompt"},
        {"method": "ranpac", "method.adapter": "adapter", "method.random_features": 32},
    ):
        assert run(small | attached)["status"] == "finished"


def test_the_mllm_scores_from_its_cache_as_from_a_whole_pass_and_generates():
    backend = load(SMALL_MLLM)
    assert [np.argmax(row) for row in backend.score([FLOWER, TEMPLE], [NAMES, NAMES[:2]])] == [0, 1]
    inputs = backend._inputs([TEMPLE], [mllm.QUESTION])
    answer = backend.processor.tokenizer(mllm.ANSWER.format(article="a", name=NAMES[0]), return_tensors="pt")[
        "input_ids"
    ]
    with torch.no_grad():
        ids = torch.cat([inputs["input_ids"], answer], 1)
        logits = backend.network(input_ids=ids, pixel_values=inputs["pixel_values"]).logits[
            0, -answer.shape[1] - 1 : -1
        ]
    whole = logits.log_softmax(1).gather(1, answer.T).sum().item()
    assert backend.likelihoods([TEMPLE], [NAMES])[0][0] == pytest.approx(whole, abs=1e-2)
    assert (
        "flower"
        in backend.generate([FLOWER], ["Is this a flower or an <image><end_of_utterance> elephant?"])[0].lower()
    )


def test_the_contrastive_scorer_is_chosen_by_its_model():
    backend = load("google/siglip-base-patch16-224")
    read = []
    backend.network.vision_model.register_forward_hook(lambda _, __, output: read.append(len(output.pooler_output)))
    alone, both = backend.score([TEMPLE], [NAMES[1:2]]), backend.score([FLOWER, TEMPLE, FLOWER], [NAMES] * 3)
    assert not backend.can_generate and np.argmax(both, 1).tolist() == [0, 1, 0] and read == [1, 1]
    assert alone[0][0] == pytest.approx(both[1][1], abs=1e-3)
    backend.queries.clear()
    np.testing.assert_allclose(backend.score([FLOWER, TEMPLE], [NAMES] * 2), both[:2], atol=1e-3)


def test_the_endpoint_back_end_against_transformers_serve():
    port = free_port()
    command = [Path(sys.executable).with_name("transformers"), "serve", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*command, "--dtype", "float32"], stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: answers(f"http://127.0.0.1:{port}/health") or server.poll() is not None)
            strip = FLOWER.crop((0, 135, 640, 290))  # a narrow picture, as the server cuts it into tiles
            [text] = load(SMALL_MLLM, url=f"http://127.0.0.1:{port}/v1").generate([strip], ["Flower or elephant?"])
        finally:
            server.kill()
    assert "flower" in text.lower()


@pytest.mark.parametrize("accepted", [True, False])
def test_an_endpoints_key_is_sent_and_kept_nowhere(base, home, monkeypatch, accepted):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-very-secret")
    seen = []

    class Endpoint(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.append((self.path, self.headers["Authorization"], body["model"]))
            self.send_response(200 if accepted else 401, None if accepted else f"bad key {key}")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": "red" if accepted else key}}]}).encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        system2 = {"model": "big", "url": f"http://127.0.0.1:{server.server_port}/v1/", "rule": "alone"}
        [result] = icl_ray.grid(base, method="simplecil", system2=system2, local=True)
        server.shutdown()
    assert set(seen) == {("/v1/chat/completions", f"Bearer {key}", "big")}
    assert result["class_il"] == (pytest.approx(100 / 6) if accepted else None)
    assert not [path for path in home.rglob("*") if path.is_file() and key.encode() in path.read_bytes()]
