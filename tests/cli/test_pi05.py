"""Pi0.5, where it differs from Pi0."""

import json
import re

import numpy as np
import pi0_files
import pytest
from conftest import ROOT
from launching import needs_mpi
from made_up import H200, launches, rate, write_run
from pi0_files import EXPERT, PALIGEMMA, PREFIX, VISION, save
from planting import run_with_fault
from test_pi0 import renamed
from test_train import assert_all_match, golden_losses, losses_of

TINY = "pi0.infer --set variant=pi05 model=tiny cameras=2 prompt=13 horizon=10"
SMALLEST = "pi0.infer --set variant=pi05 model=tiny dtype=fp32 cameras=1 prompt=0 horizon=2 steps=1"
TRAIN = "train.pi0 --set model=tiny cameras=1 prompt=8 horizon=10 recipe=reference"
(KNOWN,) = (
    np.array(each["actions"])
    for each in json.loads((ROOT / "data/pi0_answers.json").read_text())["answers"]
    if (each["case"]["variant"], each["case"]["model"]) == ("pi05", "tiny")
)
NOISE = pi0_files.inputs()["noise"][0]
DENSE = EXPERT + "layers.1.post_attention_layernorm.dense.weight"


@pytest.fixture(scope="module")
def weights():
    return pi0_files.weights("pi05")


def error_of(record):
    return np.linalg.norm(record["outputs"]["actions"] - KNOWN) / np.linalg.norm(KNOWN - NOISE)


def planned(tool, line):
    return tool.run(line + " --dry-run").stdout


def test_the_suite_gives_the_golden_output(tool):
    tool.run("pi05")
    prefix = 2 * 256 + 13
    vision = 2 * 256 * (588 * 144 + 2 * 144 * (4 * 144 + 2 * 272 + 2 * 256) + 144 * 256)
    language = prefix * (2 * (256 * (18 * 256 + 3 * 512) + 2 * prefix * 2048) + 256 * 512)
    # No state token, and nothing for the modulations, which are constants.
    step = 10 * (2 * 32 * 128 + 3 * (128 * (18 * 256 + 3 * 256) + 2 * (prefix + 10) * 2048))
    for record, limit in zip(tool.records(), (0.001, 0.02, 0.05), strict=True):
        errors = record["check"]["errors"]
        assert errors["known_answer"] == pytest.approx(error_of(record), abs=1e-5)
        assert 0 < error_of(record) < limit
        assert "modulation" in errors and "state_cache" not in errors
        assert record["work"]["flops"] == pytest.approx(2 * (vision + language + 10 * step))


@pytest.mark.parametrize("benchmark", ["pi0.infer", "train.pi0"])
def test_the_prompt_follows_the_variant_unless_it_is_set(tool, weights, benchmark):
    both = planned(tool, f"{benchmark} --set variant=pi0,pi05 model=tiny")
    assert re.search(rf"{benchmark} +model=tiny cameras=3 prompt=48 ", both)
    assert "variant=pi05 model=tiny cameras=3 prompt=200 " in both
    assert "prompt=48 " in planned(tool, f"{benchmark} --set variant=pi05 model=tiny prompt=48")
    save(tool.folder / "Model/model.safetensors", weights)
    of_files = planned(tool, f"{benchmark} --set weights=Model")
    assert "variant=pi05 model=checkpoint cameras=3 prompt=200 " in of_files


@pytest.mark.parametrize(
    ("naming", "inputs"),
    [
        ({"": ""}, "horizon=10 batch=2 masked=1 padding=187"),
        (
            {
                VISION: f"model.{PALIGEMMA}model.vision_tower.",
                PALIGEMMA + "lm_head.": f"model.{PREFIX}embed_tokens.",
                "time_mlp_": "model.action_time_mlp_",
                "": "model.",
            },
            "inputs=in.safetensors",
        ),
    ],
    ids=["openpi", "lerobot"],
)
def test_a_checkpoint_is_recognised_and_needs_no_state(tool, weights, naming, inputs):
    tensors = {renamed(name, naming): array for name, array in weights.items()}
    save(tool.folder / "Model/model.safetensors", tensors)
    given = pi0_files.inputs()
    del given["state"]
    save(tool.folder / "in.safetensors", given)
    tool.run("pi0.infer --set dtype=fp32 weights=Model " + inputs)
    (record,) = tool.records()
    assert record["params"]["variant"] == "pi05"
    assert error_of(record) < 0.001


@pytest.mark.parametrize("benchmark", ["pi0.infer", "train.pi0"])
def test_a_checkpoint_that_is_not_the_model_is_named(tool, weights, benchmark):
    def refusal(settings, tensors, edit=None):
        save(tool.folder / "Model/model.safetensors", tensors, edit)
        stderr = tool.run(f"{benchmark} --set weights=Model {settings}", code=2).stderr
        assert "Model/model.safetensors" in stderr
        assert not tool.out.exists()
        return stderr

    def without(start):
        return {name: array for name, array in weights.items() if not name.startswith(start)}

    assert "is a Pi0.5 checkpoint, not one of variant=pi0" in refusal("variant=pi0", weights)
    assert "is a Pi0 checkpoint, not one" in refusal("variant=pi05", pi0_files.weights())
    assert re.search("tower of 2 layers.* model=full has .* 27", refusal("model=full", weights))
    for missing in (DENSE, "time_mlp_", EXPERT + "norm."):
        assert re.search(f"tensor '{missing}.*' is missing", refusal("", without(missing)))
    misshapen = refusal("", weights, lambda header: header[DENSE].update(shape=[128, 384]))
    assert re.search(rf"{DENSE}.* the model needs \[384, 128\]", misshapen)
    memory = {"proprio_history_proj.bias": np.zeros(256, np.float32)}
    assert "another model" in refusal("", weights | memory)


@pytest.mark.parametrize("benchmark", ["pi0.infer", "train.pi0"])
def test_a_batch_that_cannot_fit_says_what_it_needs(tool, benchmark):
    line = f"{benchmark} --set variant=pi05 batch=1024 prompt=4096 dtype=fp32"
    stderr = tool.run(line, code=2).stderr
    assert re.search(r"needs [\d.]+ [GT]iB of host memory, and .* is free", stderr)


def test_a_fault_in_one_sample_is_found(tool):
    record = run_with_fault(tool, SMALLEST + " batch=8", "last-sample")
    assert "sample 7: the velocity of step 0" in record["reason"]


def test_an_injected_fault_fails(tool):
    tool.run(SMALLEST + " --inject corrupt", code=1)
    assert tool.statuses() == ["failed"]


def test_training_on_one_sample_at_a_time_gives_the_golden_output(tool):
    tool.run(f"{TRAIN} variant=pi05 steps=1 batch=1 accumulate=4 recompute=selective")
    (record,) = tool.records()
    assert record["outputs"]["losses"] == pytest.approx(golden_losses("pi05-tiny")[:1], rel=5e-3)
    assert "pi05-tiny" in record["check"]["method"]
    assert {"gradient_probe", "modulate", "modulate_backward"} <= set(record["check"]["errors"])


@needs_mpi
def test_shards_of_a_checkpoint_train_to_the_golden_output(tool, weights):
    save(tool.folder / "Model/model.safetensors", weights)
    line = f"{TRAIN} weights=Model dtype=fp32 lr=1e-3 steps=2 batch=2 recompute=full parallel=fsdp"
    assert_all_match(losses_of(tool, line + " --ranks 2"), golden_losses("pi05-tiny")[:2], 1)


def policy(value, **params):
    shape = {"model": "full", "cameras": 3, "prompt": 200, "horizon": 50, "dtype": "bf16"}
    metrics = {"rate": rate(value, "Hz")}
    return launches(0, model=H200, benchmark="pi0.infer", params=shape | params, metrics=metrics)


def test_a_record_with_no_variant_is_of_pi0(tool):
    write_run(tool, "old", policy(82))
    write_run(tool, "both", policy(82, variant="pi0") + policy(20, variant="pi05"))
    write_run(tool, "other", policy(82, variant="pi05"))
    assert tool.call("compare", "old", "both").returncode == 0
    assert tool.call("compare", "old", "other").returncode != 0
    assert tool.call("compare", "other", "old").returncode != 0
    assert tool.call("compare", "old", "other", "--vary", "variant").returncode == 0


def test_pi05_is_not_held_to_the_speed_of_pi0(tool):
    def is_slow(name, **params):
        done = tool.call("diagnose", write_run(tool, name, policy(20, **params)), "--json")
        return any(each["severity"] == "fail" for each in json.loads(done.stdout)["findings"])

    assert is_slow("old")
    assert is_slow("pi0", variant="pi0")
    assert not is_slow("pi05", variant="pi05")
