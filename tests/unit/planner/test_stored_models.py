"""Hosts and bundles keep a model's metadata, and that of the first release lacks what some checks need."""

import json

from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.module_utils._model.sources import Folder
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.run_cache import RunCache
from ansible_collections.cpuserve.llm.plugins.plugin_utils._bundle.bundle import Bundle, model_folder
from ansible_collections.cpuserve.llm.plugins.plugin_utils._deploy.models import ModelFinder
from ansible_collections.cpuserve.llm.plugins.plugin_utils._settings.variables import Install, ServiceChoice
from lab.mirror import serving
from lab.models import publish, write_model

NAME, LATER = "lab/stored", ("config", "template_marks")


def stored(folder, revision):
    info = describe(Folder(str(write_model(folder)))) | {"name": NAME, "source": "hub", "revision": revision}
    return json.loads(json.dumps({key: value for key, value in info.items() if key not in LATER}))


def found(tmp_path, info, endpoint=None, bundle=None):
    survey = {"record": {"models": {"default": info}, "uses": {"default": {"model": "/srv/stored"}}}}
    install = Install(download_env={"HF_ENDPOINT": endpoint} if endpoint else {})
    return ModelFinder(install, survey, {}, RunCache(str(tmp_path)), bundle).find(ServiceChoice(model=NAME))


def test_it_is_read_again_at_the_same_revision(tmp_path):
    old = stored(tmp_path / "model", publish(tmp_path, NAME))
    publish(tmp_path, NAME, "second", rows=8)
    with serving(tmp_path) as mirror:
        fresh = found(tmp_path, old, mirror.url)
    assert fresh == old | {key: fresh[key] for key in LATER}


def test_it_is_used_as_it_is_if_the_hub_no_longer_has_the_model(tmp_path):
    old = stored(tmp_path / "model", "a" * 40)
    with serving(tmp_path) as mirror:
        assert found(tmp_path, old, mirror.url) == old


def test_it_is_read_again_from_a_bundle(tmp_path):
    old = stored(tmp_path / "model", "a" * 40)
    write_model(model_folder(tmp_path, old))
    fresh = found(tmp_path, old, bundle=Bundle(tmp_path, {}, RunCache(str(tmp_path))))
    assert fresh == old | {key: fresh[key] for key in LATER}
