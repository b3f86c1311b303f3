"""Published encoders and models, from a stand-in for Hugging Face on this machine."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import constants
from support import Touches

import napari_ttt as ttt
from napari_ttt.training.encoders import untrained_model
from napari_ttt.training.settings import TrainingSettings

COMMIT = "c" * 40
VIT = "test_vit"
DEFAULTS = {"input_size": [3, 160, 160], "mean": [0, 0, 0], "std": [1, 1, 1], "num_classes": 0}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        body = self.answer()
        if self.server.fault == "cut off" and self.path.endswith(".safetensors"):
            body = b""
        self.wfile.write(body)

    def answer(self):
        files, fault = self.server.files, self.server.fault
        name = self.path.rpartition("/")[2]
        if fault == "private":
            return self.reply(401, code="RepoNotFound")
        if fault == "broken":
            return self.reply(500)
        if "/tree/" in self.path:
            tree = [{"type": "file", "path": each, "size": len(files[each]), "oid": COMMIT} for each in files]
            return self.reply(200, json.dumps(tree).encode())
        if self.path.startswith("/api/"):
            info = {"id": "lab/model", "sha": COMMIT, "siblings": [{"rfilename": each} for each in files]}
            return self.reply(200, json.dumps(info).encode())
        if fault == "gated":
            return self.reply(401, code="GatedRepo")
        return self.reply(200, files[name]) if name in files else self.reply(404, code="EntryNotFound")

    def reply(self, status, body=b"", code=""):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("X-Error-Code", code)
        self.end_headers()
        return body

    def log_message(self, *arguments):
        pass


class Hub(ThreadingHTTPServer):
    """Every repository holds the same files."""

    fault = None

    def publish(self, architecture, weights, **config):
        config = {"architecture": architecture, "pretrained_cfg": DEFAULTS, **config}
        self.files = {"config.json": json.dumps(config).encode(), "model.safetensors": safetensors.torch.save(weights)}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the hub's retries
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def start_from(encoder, **settings):
    return untrained_model("new", ("a", "b"), 64, TrainingSettings(mpp=0.5, encoder=encoder, **settings))


def published(architecture, **arguments):
    torch.manual_seed(0)
    module = timm.create_model(architecture, **{"num_classes": 0, **arguments}).eval()
    for weights in module.parameters():
        weights.data.normal_(0, 0.2)
    return module


@torch.no_grad()
def assert_same_features(model, module):
    images = torch.rand(2, 3, 160, 160)
    torch.testing.assert_close(model.network.encode(255 * images), module(images), atol=1e-4, rtol=1e-4)


def test_layer_scale_that_the_config_omits_is_loaded_saved_and_reloaded(hub, tmp_path):
    architecture, arguments = "vit_tiny_patch16_224", {"depth": 2, "img_size": 160}
    module = published(architecture, init_values=1.0, **arguments)
    hub.publish(architecture, module.state_dict(), model_args=arguments)
    model = start_from("hf-hub:lab/model")
    assert_same_features(model, module)
    ttt.save_model(model, tmp_path / "saved")
    assert_same_features(ttt.load_model(tmp_path / "saved"), module)


def test_only_the_class_head_is_replaced(hub):
    module = published(VIT, num_classes=7)
    hub.publish(VIT, module.state_dict(), num_classes=7)
    module.reset_classifier(0)
    assert_same_features(start_from("hf-hub:lab/model"), module)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"depth": 7}, r"blocks\.6\..* is extra"),
        ({"depth": 5}, r"blocks\.5\..* is missing"),
        ({"qk_norm": True}, r"k_norm\.bias is extra"),
        ({"reg_tokens": 8}, r"pos_embed is \(1, 109, 64\) and not \(1, 101, 64\); reg_token is extra"),
    ],
)
def test_an_encoder_that_is_not_as_described_is_refused(hub, arguments, message):
    hub.publish(VIT, published(VIT, **arguments).state_dict())
    with pytest.raises(ttt.Error, match=message):
        start_from("hf-hub:lab/model")


@pytest.mark.parametrize(
    ("name", "settings"), [("resnet10t", {}), ("resnet10t", {"segment": True, "task": "none"}), ("test_byobnet", {})]
)
def test_timms_own_names_load_strictly(hub, name, settings):
    weights = published(name, num_classes=1000).state_dict()
    hub.publish(name, weights | {"gain": torch.ones(1)})
    with pytest.raises(ttt.Error, match=r"as it is described: gain is extra\."):
        start_from(name, **settings)


def test_another_librarys_repository_is_refused(hub):
    hub.files = {"config.json": b'{"model_type": "vit"}'}
    with pytest.raises(ttt.Error, match=r"no config\.json of timm's"):
        start_from("hf-hub:lab/model")
    hub.files = {}
    with pytest.raises(ttt.Error, match=r"where it has no config\.json"):
        start_from("hf-hub:lab/empty")


@pytest.mark.parametrize(
    ("fetch", "name", "repository"),
    [
        (ttt.load_model, "hf-hub:lab/model", "lab/model"),
        (start_from, "hf-hub:lab/model", "lab/model"),
        (start_from, "resnet18.a1_in1k", "timm/resnet18.a1_in1k"),
    ],
)
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("cut off", "network connection"),
        ("broken", "network connection"),
        ("private", "If it is private.*hf auth login"),
        ("gated", "ask for access at https://huggingface.co/{}, then log in with `hf auth login`"),
    ],
)
def test_a_failed_download_is_explained(hub, fetch, name, repository, fault, message):
    hub.publish(VIT, {"weight": torch.ones(9)})
    hub.fault = fault
    with pytest.raises(ttt.Error, match=f"Cannot download.*{message.format(repository)}"):
        fetch(name)


@pytest.mark.parametrize("defaults", [{}, {"hf_hub_filename": "pytorch_model.bin"}])
def test_no_code_in_an_encoders_file_runs(hub, tmp_path, defaults):
    hub.publish(VIT, {}, pretrained_cfg=DEFAULTS | defaults)
    del hub.files["model.safetensors"]
    torch.save({**published(VIT).state_dict(), "hook": Touches(tmp_path / "ran")}, tmp_path / "weights")
    hub.files["pytorch_model.bin"] = (tmp_path / "weights").read_bytes()
    with pytest.raises(ttt.Error, match=r"holds more than tensors"):
        start_from("hf-hub:lab/model")
    assert not (tmp_path / "ran").exists()
