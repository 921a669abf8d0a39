import json
import re
import time

import numpy as np
import pi0_files
import pytest
from conftest import ROOT
from pi0_files import EXPERT, PALIGEMMA, PREFIX, VISION, save
from planting import run_with_fault

TINY = "pi0.infer --set model=tiny cameras=2 prompt=13 horizon=10"
SMALLEST = "pi0.infer --set model=tiny dtype=fp32 cameras=1 prompt=0 horizon=2 steps=1"
FROM_FILES = "pi0.infer --set dtype=fp32 weights=Model inputs=in.safetensors"
KNOWN = np.array(json.loads((ROOT / "data/pi0_answers.json").read_text())["answers"][0]["actions"])
NOISE = pi0_files.inputs()["noise"][0]
DOWN = EXPERT + "layers.1.mlp.down_proj.weight"


@pytest.fixture(scope="module")
def weights():
    return pi0_files.weights()


def error_of(record):
    return np.linalg.norm(record["outputs"]["actions"] - KNOWN) / np.linalg.norm(KNOWN - NOISE)


def tiny_flops(cameras, prompt, horizon):
    """Two for each multiply-add of a product, from the sizes of the tiny model."""
    prefix = 256 * cameras + prompt

    def gemma_layer(width, mlp):
        return width * (2 * 8 * 256 + 2 * 256 + 3 * mlp)

    vision_layer = 144 * (4 * 144 + 2 * 272) + 2 * 256 * 144
    vision = cameras * 256 * (588 * 144 + 2 * vision_layer + 144 * 256)
    # The prefix's last layer gives only its keys and values.
    of_prefix = prefix * (2 * (gemma_layer(256, 512) + 2 * prefix * 2048) + 256 * 512)

    def expert(keys):
        """For one token that sees so many."""
        return 3 * (gemma_layer(128, 256) + 2 * keys * 2048) + 128 * 32

    # The state does not see the actions, so only the first step runs it.
    state = 32 * 128 + expert(prefix + 1)
    step = horizon * ((32 + 128) * 128 + expert(prefix + 1 + horizon))
    return 2 * (vision + of_prefix + state + 10 * step)


def renamed(name, beginnings):
    old = next(old for old in beginnings if name.startswith(old))
    return beginnings[old] + name[len(old) :]


def test_a_rest_comes_before_each_call_and_is_not_timed(tool):
    start = time.monotonic()
    tool.run("pi0.infer --set model=tiny dtype=fp32 cameras=1 prompt=0 steps=1 rest=1000")
    (record,) = tool.records()
    assert record["timing"]["rest"] == 1
    assert time.monotonic() - start > len(record["samples"]) + sum(record["samples"])


def test_the_tiny_model_gives_the_golden_output(tool):
    tool.run(TINY + " dtype=fp32,bf16,fp8")
    # In fp32 it is close enough to show that later steps see the state, which only the first runs.
    for record, limit in zip(tool.records(), (0.00005, 0.02, 0.05), strict=True):
        assert record["check"]["errors"]["known_answer"] == pytest.approx(
            error_of(record), abs=1e-5
        )
        assert 0 < error_of(record) < limit
        check = record["check"]
        assert check["verified_calls"] == check["timed_calls"] == len(record["samples"])
        assert check["output_share"] == 1
        assert record["work"]["flops"] == pytest.approx(tiny_flops(2, 13, 10), rel=1e-9)
        metrics = {name: metric["value"] for name, metric in record["metrics"].items()}
        assert metrics["rate"] == pytest.approx(1 / metrics["time"])
        assert 0 < metrics["expert_time"] < metrics["time"]
    assert "MLPs" in tool.records()[2]["implementation"]["quantised"]


@pytest.mark.parametrize(
    "change", ["cameras=3 masked=1 prompt=20 padding=7", "batch=2 cameras=2 prompt=13"]
)
def test_masked_inputs_and_other_samples_change_nothing(tool, change):
    tool.run("pi0.infer --set model=tiny horizon=10 dtype=fp32 " + change)
    assert error_of(tool.records()[0]) < 0.001


def test_one_action_passes_at_a_seed_whose_rounding_adds_up(tool):
    tool.run("pi0.infer --set model=tiny cameras=1 prompt=0 horizon=1 seed=9")
    assert "known" not in tool.records()[0]["check"]["method"]


def test_an_injected_fault_strikes_another_place_in_each_launch(tool):
    tool.run(SMALLEST + " batch=2 calls=6 --inject corrupt --launches 3", code=1)
    assert tool.statuses() == ["failed"] * 3
    places = {re.search(r"sample \d: element \d+", r["reason"]).group() for r in tool.records()}
    assert len(places) == 3
    assert len({record["check"]["timed_calls"] for record in tool.records()}) > 1


def test_nan_for_two_of_the_three_input_sets_fails(tool):
    record = run_with_fault(tool, TINY + " calls=12", "other-images")
    assert "input set 1" in record["reason"]
    assert "not finite" in record["reason"]
    assert record["check"]["verified_calls"] == 0


def test_a_slight_fault_in_one_timed_call_fails(tool):
    record = run_with_fault(tool, SMALLEST + " calls=60 rest=50", "one-call")
    assert "element 63 of the actions" in record["reason"]
    assert 1 < record["check"]["timed_calls"] < 60


def test_a_fault_in_one_sample_is_not_lost_in_its_batch(tool):
    record = run_with_fault(tool, SMALLEST + " batch=8", "last-sample")
    assert "sample 7: the velocity of step 0" in record["reason"]
    # Over the whole batch it would have been within the limit.
    assert record["check"]["errors"]["velocity"] / np.sqrt(8) < 0.001


def test_a_fault_that_the_plain_ops_share_misses_the_golden_output(tool):
    assert "golden output" in run_with_fault(tool, TINY, "every-velocity")["reason"]


NAMINGS = {
    "openpi": {"": ""},
    "lerobot": {
        VISION: f"model.{PALIGEMMA}vision_tower.",
        PALIGEMMA + "lm_head.": f"model.{PREFIX}embed_tokens.",
        "": "model.",
    },
    "lerobot before transformers 4.52": {
        PALIGEMMA + "lm_head.": f"model.{PALIGEMMA}language_model.lm_head.",
        PREFIX: f"model.{PALIGEMMA}language_model.model.",
        PALIGEMMA + "model.": f"model.{PALIGEMMA}",
        "": "model.",
    },
    "transformers": {
        VISION: "model.vlm.vision_tower.",
        PALIGEMMA + "lm_head.": "model.vlm.language_model.embed_tokens.",
        PALIGEMMA + "model.": "model.vlm.",
        EXPERT: "model.dit.",
        "action_out_proj": "action_out_proj",
        "": "embed_action_time.",
    },
}


@pytest.mark.parametrize("naming", NAMINGS)
def test_a_checkpoint_in_each_naming_gives_the_golden_output(tool, weights, naming):
    # Two shards, one in each type.
    tensors = [(renamed(name, NAMINGS[naming]), array) for name, array in weights.items()]
    save(tool.folder / "Model/model-1.safetensors", dict(tensors[::2]))
    save(
        tool.folder / "Model/model-2.safetensors",
        {n: pi0_files.to_bf16(a) for n, a in tensors[1::2]},
    )
    save(tool.folder / "in.safetensors", pi0_files.inputs())
    tool.run(FROM_FILES)
    (record,) = tool.records()
    assert error_of(record) < 0.001
    assert [record["params"][key] for key in ("model", "cameras", "prompt")] == [
        "checkpoint",
        2,
        13,
    ]


def test_a_file_may_mask_any_camera_and_token(tool):
    given = pi0_files.inputs()
    given["images"] = np.insert(given["images"], 1, 0.5, axis=1)
    given["image_mask"] = np.array([[True, False, True]])
    given["tokens"] = np.insert(given["tokens"], 4, 99999, axis=1)
    given["token_mask"] = given["tokens"] < 512
    save(tool.folder / "in.safetensors", given)
    tool.run("pi0.infer --set model=tiny dtype=fp32 inputs=in.safetensors")
    assert error_of(tool.records()[0]) < 0.001


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda header: header.pop(DOWN), "is missing"),
        (lambda header: header[DOWN].update(shape=[256, 128]), "the model needs [128, 256]"),
        (lambda header: header[DOWN].update(dtype="I32"), "must be BF16, F16 or F32"),
        (lambda header: header[DOWN].update(data_offsets=[0, 2**40]), "ends at byte"),
        (lambda header: header[DOWN].update(data_offsets=[8, 4]), "not a start and an end"),
        (lambda header: header[DOWN].update(shape=[2**16, 2**16]), "its offsets span"),
        (lambda header: header[DOWN].update(shape=[2**32, 2**32]), "is too large"),
        (lambda header: header[DOWN].update(shape=[-1]), "not a list of counts"),
    ],
)
def test_a_bad_tensor_is_named_with_its_file(tool, weights, edit, message):
    save(tool.folder / "Model/model.safetensors", weights, edit)
    stderr = tool.run("pi0.infer --set weights=Model", code=2).stderr
    assert f"Model/model.safetensors: tensor '{DOWN}'" in stderr
    assert message in stderr
    assert not tool.out.exists()


@pytest.mark.parametrize(
    ("kept", "message"), [(0, "truncated"), (100, "truncated"), (-1, "tensor '")]
)
def test_a_truncated_checkpoint_is_refused(tool, weights, kept, message):
    path = tool.folder / "Model/model.safetensors"
    save(path, weights)
    path.write_bytes(path.read_bytes()[:kept])
    assert message in tool.run("pi0.infer --set weights=Model", code=2).stderr


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("tokens", np.array([[1, 512]]), "element 1 is 512, outside the vocabulary of 512"),
        ("state", np.zeros((1, 14), np.float32), "must be [batch, 32]"),
        ("noise", np.full((1, 2, 32), np.nan, np.float32), "element 0 is nan"),
        ("image_mask", np.array([[False, False]]), "at least one"),
    ],
)
def test_a_bad_input_is_named_with_its_file(tool, name, array, message):
    save(tool.folder / "in.safetensors", pi0_files.inputs() | {name: array})
    stderr = tool.run("pi0.infer --set model=tiny inputs=in.safetensors", code=2).stderr
    assert f"in.safetensors: tensor '{name}'" in stderr
    assert message in stderr


def test_a_model_that_does_not_fit_says_so_before_allocating(tool):
    assert (
        "does not fit"
        in tool.run("pi0.infer --set batch=1024 prompt=4096 dtype=fp32", code=2).stderr
    )
