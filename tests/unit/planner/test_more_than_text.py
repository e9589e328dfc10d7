"""Adapters, images, recordings and rerankers."""

import json

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._base.errors import OperatorError
from ansible_collections.cpuserve.llm.plugins.module_utils._model.adapter import describe_adapter
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from lab import shapes
from lab.models import TINY, write_adapter
from support import deployment
from support.planning import EIGHT_B, ENCODER, GIB, codes, instance, model, plan, refusal, service

BASE, WHISPER = model(TINY, "lab/tiny"), model(shapes.WHISPER, "lab/whisper")
TOWER = {"hidden_size": 64, "num_hidden_layers": 2, "image_size": 224, "patch_size": 14}
SEEING = model(TINY, vision_config=TOWER)


@pytest.fixture
def adapter(tmp_path):
    return lambda **options: describe_adapter(Folder(str(write_adapter(tmp_path, **options))))


def test_an_adapter_is_a_further_name_with_its_own_memory(adapter):
    adapters = {"sql": adapter(rank=12), "legal": adapter(rank=4)}
    planned = service(served=BASE, adapters=adapters)
    assert (planned.served_names, planned.enforce_eager) == (["lab/tiny", "legal", "sql"], True)
    assert {"--max-loras=2", "--max-lora-rank=16", "--served-model-name=lab/tiny"} <= set(planned.instances[0].args)
    assert instance(served=BASE, adapters={"sql": adapter(rank=256)}).memory_bytes > planned.instances[0].memory_bytes


def test_adapters_belong_to_the_hosts_own_model(adapter):
    services = plan(served=BASE, adapters={"sql": adapter()}, services={"a": {}, "b": {"model": ENCODER}}).services
    assert (list(services.a.adapters), services.b.adapters) == (["sql"], {})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"served": EIGHT_B}, "was made for another model"),
        ({"served": ENCODER}, "only for models that generate text"),
        ({"served_names": ["sql"]}, "names both the model and one of vllm_adapters"),
        ({"extra_args": "--enable-lora"}, "sets --enable-lora by itself"),
        ({"speculation": "ngram"}, "cannot be used together"),
        ({"enforce_eager": False}, "does not compile"),
    ],
)
def test_an_adapter_that_cannot_be_served_is_refused(adapter, options, words):
    assert words in refusal(**{"served": BASE, "adapters": {"sql": adapter()}, **options}).text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"use_dora": True}, "because of its use_dora"),
        ({"peft_type": "IA3"}, "because of its peft_type"),
        ({"init_lora_weights": "pissa"}, "because of its init_lora_weights"),
        ({"tensors": {"base_model.model.lm_head.weight": ("F32", [4, 256])}}, "changes more than linear layers"),
    ],
)
def test_what_is_no_plain_lora_is_refused(adapter, options, words):
    with pytest.raises(OperatorError, match=words):
        adapter(**options)


def test_the_unit_names_each_adapters_folder_as_text(tmp_path):
    folder, name = tmp_path / 'a "b" %h $c', 'x=y,"z" $HOME'
    found = deployment.survey(adapter_folders={str(folder): {"adapter": _for_the_small_model(folder)}})
    configuration = deployment.deploy(found, adapters={name: str(folder)})["stage"]["configuration"]
    line = next(line for line in configuration["files"]["default-0.service"].splitlines() if "--lora-modules" in line)
    word = json.loads(line.strip(" \\").removeprefix('"--lora-modules" ')).replace("%%", "%").replace("$$", "$")
    assert json.loads(word) == {"name": name, "path": str(folder)}
    assert list(configuration["record"]["adapters"]["default"]) == [name]


def _for_the_small_model(folder):
    return describe_adapter(Folder(str(write_adapter(folder, shapes.SMALL, rank=1))))


def test_a_vision_model_fetches_no_url_unless_its_domain_is_allowed():
    closed, opened = instance(served=SEEING), instance(served=SEEING, extra_args="--allowed-media-domains a.org b.org")
    assert "--allowed-media-domains=none.invalid" in closed.args
    assert "none.invalid" not in " ".join(opened.args)
    assert closed.env.VLLM_MEDIA_URL_ALLOW_REDIRECTS == opened.env.VLLM_MEDIA_URL_ALLOW_REDIRECTS == "0"
    assert not any("media" in word for word in instance(served=BASE).args)


def test_each_image_that_a_request_may_carry_is_planned():
    more = instance(served=SEEING, extra_args=["--limit-mm-per-prompt", '{"image": 18}'])
    assert more.memory_bytes - instance(served=SEEING).memory_bytes == 10 * 25_000_000 * 4


def test_whisper_keeps_the_recording_in_its_cache():
    planned = service(served=WHISPER, kv_cache_space=1)
    assert (planned.api, planned.workload, planned.max_model_len) == ("transcription", "transcription", 448)
    # Keys and values of 384 numbers in 4 layers; 4 blocks for the text, and 12 for the recording.
    assert (planned.instances[0].kv_blocks, planned.longest_request_blocks) == (GIB // (128 * 2 * 384 * 4 * 2), 16)
    assert (codes(served=WHISPER), "speed" in planned) == (set(), False)


def test_whisper_needs_its_decoder_of_recordings():
    folder = {"model": WHISPER | {"name": "/srv/small", "source": "folder", "has_weights": True}}
    found = deployment.survey(folders={"/srv/small": folder})
    with pytest.raises(Refusal, match="Add av and soundfile to vllm_extra_packages"):
        deployment.deploy(found)
    assert deployment.deploy(found, extra_packages=["AV>=14", "soundfile"])["change"] != "none"


@pytest.mark.parametrize(("served", "workload"), [(BASE, "reranking"), (BASE, "transcription"), (WHISPER, "rag")])
def test_a_preset_for_another_kind_of_model_is_refused(served, workload):
    assert refusal(served=served, workload=workload).code == "invalid_workload"


def test_a_reranker_gets_its_whole_length_and_no_warning():
    reranker = model(shapes.ENCODER, architectures=["BertForSequenceClassification"])
    planned = plan(served=reranker, workload="reranking")
    assert (planned.services.default.max_model_len, planned.warnings) == (reranker["max_context"], [])
    assert "/v2/rerank" in planned.services.default.interface.routes
