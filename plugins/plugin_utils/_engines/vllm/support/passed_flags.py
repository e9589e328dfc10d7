"""What vLLM would refuse after parsing: files that an offline engine cannot get, and flags that need others."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePosixPath

from .....module_utils._base.downloads import without_credentials
from ...._base.refusal import Refusal, closest, did_you_mean, every_refusal
from ...._plan.engine import Parsers
from ..arguments.flags import Passed, read_json
from ..arguments.parsing import VALUE_FLAGS
from ..settings import VllmSettings
from .quantization import GPU_ONLY_METHODS

# Values of a draft "model" that name a method, and those methods that cannot tell for themselves how far to draft.
WITHOUT_WEIGHTS = ("ngram", "[ngram]", "ngram_gpu", "suffix", "extract_hidden_states")
WITHOUT_LENGTH = ("ngram", "[ngram]", "ngram_gpu")
# The unit hides these from the engine, except for the model's own folder.
HIDDEN_FOLDERS = ("/home/", "/root/", "/tmp/", "/var/tmp/", "/run/user/")
PLUGIN_FLAGS = {"--tool-call-parser": "--tool-parser-plugin", "--reasoning-parser": "--reasoning-parser-plugin"}
NEEDS = {"--lora-modules": "--enable-lora", "--enable-log-outputs": "--enable-log-requests"}
GPU_ONLY = ("--enable-sleep-mode", "--enable-cumem-allocator", "--enable-eplb", "--enable-elastic-ep")


def check_passed_flags(resolved: VllmSettings, parsers: Parsers) -> None:
    with every_refusal() as checking:
        for flag, place in _places(resolved.other_args):
            with checking():
                _check_place(resolved, flag, place)
        for problem in _problems(resolved, parsers):
            with checking():
                raise Refusal("invalid_setting", problem)
        for flag in filter(resolved.other_args.is_on, GPU_ONLY if resolved.release.is_known else ()):
            with checking():
                raise Refusal("unsupported_feature", f"vLLM has {flag} only on a GPU. Remove it.")


def _speculation(flags: Passed) -> dict[str, object]:
    short = {"model": "--spec-model", "method": "--spec-method", "num_speculative_tokens": "--spec-tokens"}
    stated = {key.replace("-", "_"): value for key, value in flags.setting("--speculative-config").items()}
    return stated | {key: flags.value(flag) for key, flag in short.items() if flags.value(flag)}


def _places(flags: Passed) -> Iterator[tuple[str, str]]:
    """Each file or folder that a flag tells the engine to load."""
    for flag in ("--tokenizer", "--hf-config-path", "--generation-config", "--tool-parser-plugin"):
        if (value := flags.value(flag)) and (flag, value) not in (
            ("--generation-config", "auto"),
            ("--generation-config", "vllm"),
        ):
            yield flag, value
    template = flags.value("--chat-template") or ""
    # It may be the template itself, or one that comes with vLLM.
    if template and not {"{", "}"} & set(template) and not (template.startswith("template_") and "/" not in template):
        yield "--chat-template", template
    for module in filter(None, flags["--lora-modules"].values if "--lora-modules" in flags else ()):
        stated = read_json(module)
        yield "--lora-modules", str(stated.get("path", "")) if isinstance(stated, dict) else module.partition("=")[2]
    for path in flags.setting("--default-mm-loras").values():
        yield "--default-mm-loras", str(path)
    speculation = _speculation(flags)
    draft = str(speculation.get("model") or "")
    own_class = speculation.get("method") == "custom_class" or ("." in draft and "/" not in draft)
    if draft and draft not in WITHOUT_WEIGHTS and not own_class:
        yield "--spec-model" if "--spec-model" in flags else "--speculative-config", draft


def _check_place(resolved: VllmSettings, flag: str, place: str) -> None:
    shown = f"{without_credentials(place):.120}"
    if not place:
        raise Refusal("invalid_setting", f"{flag} has an entry without a path. Write NAME=/srv/models/FOLDER.")
    if place.startswith(HIDDEN_FOLDERS) and not PurePosixPath(place).is_relative_to(resolved.model.name):
        text = f"{flag} names {shown}, but the service cannot see into homes and temporary folders."
        resolved.warn("hidden_path", f"{text} Move it to a place such as /srv/models.")
    is_file = flag in ("--chat-template", "--tool-parser-plugin")
    if place.startswith("/") or (not is_file and resolved.reaches_hub_files):
        return
    if flag == "--tool-parser-plugin" and not place.endswith(".py"):
        return  # a module that is installed
    if place == resolved.model.name and flag in ("--tokenizer", "--hf-config-path"):
        fix = "It is the model's own, so remove the flag."
    else:
        fix = f"Put it on the host, and give the absolute path of its {'file' if is_file else 'folder'}."
    text = f"{flag} names {shown}, which the engine cannot get: it runs offline, and only vllm_model is downloaded."
    raise Refusal("invalid_setting", f"{text} {fix}")


def _problems(resolved: VllmSettings, parsers: Parsers) -> Iterator[str]:
    flags = resolved.other_args
    if resolved.model.latent and resolved.other_env.get("VLLM_MLA_DISABLE", "0").strip("0 "):
        yield "VLLM_MLA_DISABLE makes each token's cache many times the planned size. Remove it from vllm_extra_env."
    if not resolved.release.is_known:
        return
    for flag, needed in NEEDS.items():
        if flags.is_on(flag) and not flags.is_on(needed):
            yield f"{flag} needs {needed}. Add it to vllm_extra_args."
    if flags.is_on("--enable-auto-tool-choice") and not parsers.tools:
        yield "--enable-auto-tool-choice needs a parser. Set vllm_tool_parser, such as to hermes."
    if flags.is_on("--enable-expert-parallel") and not resolved.model.experts and resolved.model.cache_exact:
        yield f"--enable-expert-parallel needs a model with experts, and {resolved.model.name} has none. Remove it."
    if flags.value("--distributed-executor-backend") == "ray":
        yield "vLLM's CPU back end cannot use Ray. Remove --distributed-executor-backend, and use vllm_replicas."
    share = flags.number("--gpu-memory-utilization")
    if share is not None and not 0 < share <= 1:
        yield f"--gpu-memory-utilization is {share:g}, but it is a share above 0 and up to 1. Remove it."
    speculation = _speculation(flags)
    if speculation.get("method") in WITHOUT_LENGTH and not speculation.get("num_speculative_tokens"):
        yield "--speculative-config lacks num_speculative_tokens. Add it, with a value such as 3."
    yield from _unregistered_names(resolved, parsers)


def _unregistered_names(resolved: VllmSettings, parsers: Parsers) -> Iterator[str]:
    flags, chosen = resolved.other_args, dict(zip(PLUGIN_FLAGS, parsers, strict=True))
    for flag, names in resolved.release.table.registered.items():
        value = chosen.get(flag) or flags.value(flag)
        if not value or value.lower() in (*map(str.lower, names), "none") or PLUGIN_FLAGS.get(flag) in flags:
            continue
        subject = resolved.origin(VALUE_FLAGS[flag]) if flag in chosen else flag
        text = f"{subject} is {value!r:.60}, which {resolved.release} does not have."
        if flag in PLUGIN_FLAGS or value in GPU_ONLY_METHODS or closest(value, names, cutoff=0.8):
            yield f"{text} {did_you_mean(value, names)}"
        else:
            # An installed package may add a loader, and no flag would tell us.
            resolved.warn("unknown_loader", f"{text} It starts only if a plugin in its environment adds that.")
