import json
import time

import numpy as np
import pi0_files
import pytest
from conftest import ROOT
from pi0_files import EXPERT, PALIGEMMA, PREFIX, VISION, save

TINY = "pi0.infer --set model=tiny cameras=2 prompt=13 horizon=10"
FROM_FILES = "pi0.infer --set dtype=fp32 weights=Model inputs=in.safetensors"
KNOWN = np.array(json.loads((ROOT / "data/pi0_answers.json").read_text())["answers"][0]["actions"])
NOISE = pi0_files.inputs()["noise"][0]
DOWN = EXPERT + "layers.1.mlp.down_proj.weight"


@pytest.fixture(scope="module")
def weights():
    return pi0_files.weights()


def error_of(record):
    return np.linalg.norm(record["outputs"]["actions"] - KNOWN) / np.linalg.norm(KNOWN - NOISE)


def renamed(name, beginnings):
    old = next(old for old in beginnings if name.startswith(old))
    return beginnings[old] + name[len(old) :]


def test_a_rest_comes_before_each_call_and_is_not_timed(tool):
    start = time.monotonic()
    tool.run("pi0.infer --set model=tiny dtype=fp32 cameras=1 prompt=0 steps=1 rest=1000")
    (record,) = tool.records()
    assert record["timing"]["rest"] == 1
    assert time.monotonic() - start > len(record["samples"]) + sum(record["samples"])


def test_the_tiny_model_gives_the_known_answer(tool):
    tool.run(TINY + " dtype=fp32,bf16,fp8")
    for record, limit in zip(tool.records(), (0.001, 0.02, 0.05), strict=True):
        assert record["check"]["errors"]["known_answer"] == pytest.approx(
            error_of(record), abs=1e-5
        )
        assert 0 < error_of(record) < limit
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


def test_a_shape_with_no_known_answer_is_still_checked(tool):
    line = "pi0.infer --set model=tiny cameras=1 prompt=0 horizon=1 steps=2"
    tool.run(line)
    assert "known" not in tool.records()[0]["check"]["method"]
    tool.out = tool.folder / "corrupt"
    tool.run(line + " --inject corrupt", code=1)
    assert "step 1" in tool.records()[0]["reason"]


NAMINGS = {
    "openpi": {"": ""},
    "lerobot": {
        VISION: f"model.{PALIGEMMA}vision_tower.",
        PALIGEMMA + "lm_head.": f"model.{PREFIX}embed_tokens.",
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
def test_a_checkpoint_in_each_naming_gives_the_known_answer(tool, weights, naming):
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
        (lambda header: header[DOWN].update(dtype="I32"), "must be BF16 or F32"),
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
