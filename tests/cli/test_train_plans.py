"""`--dry-run --card`: what fits, and how long a step takes."""

import re

import pytest

LLAMA_8B = "train.llama --set model=8b batch=2 dtype=fp8 state=bf16"


def plan(tool, line, card):
    return tool.run(f"{line} --dry-run --card {card}").stdout


def figure(printed, name):
    return float(re.search(rf"^    {name} +([\d.]+) ", printed, re.MULTILINE)[1])


# As docs/performance.md has them.
@pytest.mark.parametrize(
    ("line", "card", "recompute", "measured"),
    [
        (LLAMA_8B, "H200", "none", 16972),
        (LLAMA_8B + " recompute=full", "h100-80gb", "full", 12812),
        ("train.llama --set model=8b layers=8", "h200", "none", 37884),
        ("train.llama --set model=8b layers=8 dtype=fp8", "H200", "none", 48445),
        ("train.llama --set model=1b", "H200", "none", 57230),
        ("train.decoder", "H200", "none", 59.2),
        ("train.pi0 --set state=bf16", "H200", "none", 45.5),
    ],
)
def test_a_prediction_is_near_what_was_measured(tool, line, card, recompute, measured):
    printed = plan(tool, line, card)
    assert re.search(f"It fits the .* of one NVIDIA .*, with recompute={recompute}", printed)
    assert figure(printed, "throughput") == pytest.approx(measured, rel=0.15)


def test_a_smaller_card_recomputes_or_is_told_what_would_fit(tool):
    assert "HBM3, with recompute=full." in plan(tool, LLAMA_8B, "H100-80GB")
    printed = plan(tool, "train.llama --set model=70b tp=8 --ranks 8", "H100-80GB")
    assert re.search("It does not fit .* parallel=fsdp on 16 ranks", printed)
    assert "throughput" not in printed


@pytest.mark.parametrize(
    ("model", "more", "remedy"),
    [
        ("model=8b sequence=262144", "", "cp=4"),
        ("model=70b", "batch=32", "state=bf16 batch=1 accumulate=32 cp=4"),
    ],
)
def test_a_remedy_may_take_several_changes_and_then_fits(tool, model, more, remedy):
    line = f"train.llama --ranks 8 --set {model}"
    assert f"It would fit with {remedy}." in plan(tool, f"{line} {more}", "H100-80GB")
    assert "It fits" in plan(tool, f"{line} {remedy}", "H100-80GB")


def test_context_parallelism_is_predicted_to_hide_its_collectives(tool):
    printed = plan(tool, "train.llama --set model=8b sequence=262144 cp=8 --ranks 8", "H200")
    assert figure(printed, "sent by each rank") / figure(printed, "links in a host") > 0.3
    assert figure(printed, "waiting for links") < 30


def test_a_profiles_rates_and_network_count(tool):
    line = "train.llama --set model=70b batch=2 tp=8 --ranks 64"
    usual = plan(tool, line, "H200")
    (tool.folder / "site.yaml").write_text(
        "models: [{names: [NVIDIA H200], reason: capped, nics: {count: 1, gbps: 100}, figures: "
        "[{benchmark: kernel.gemm, metric: throughput, expected: 374}]}]"
    )
    own = plan(tool, f"{line} --profile site.yaml", "H200")
    assert "assumed: 8 cards" in usual and "1 NICs x 100 Gb/s" in own
    ratio = figure(usual, "bf16 GEMM") / 374
    assert figure(own, "GEMMs") == pytest.approx(ratio * figure(usual, "GEMMs"), rel=0.01)
    assert figure(own, "waiting for links") > 10 * figure(usual, "waiting for links") > 0


def test_a_rate_that_is_not_known_is_never_made_up(tool):
    assert "no known rate for fp8 GEMM" in plan(tool, "train.llama --set dtype=fp8", "A100-80GB")
    assert "assumed: 70% of the peak" in plan(tool, "train.llama", "MI300X")
    assert (
        "name an accelerator with --card"
        in tool.run("train.llama --set model=tiny --dry-run").stdout
    )


@pytest.mark.parametrize(
    ("typed", "card"),
    [
        ("H100 SXM", "NVIDIA H100 80GB HBM3"),
        ("H100-SXM5-80GB", "NVIDIA H100 80GB HBM3"),
        ("H100 PCIe 80 GB", "NVIDIA H100 PCIe"),
        ("h100 94gb", "NVIDIA H100 NVL"),
        ("H200 141GB", "NVIDIA H200"),
        ("A100 80G", "NVIDIA A100-SXM4-80GB"),
        ("MI300X 192GB", "AMD Instinct MI300X"),
    ],
)
def test_a_card_may_be_named_by_its_form_and_memory(tool, typed, card):
    done = tool.call("run", "train.llama", "--set", "model=tiny", "--dry-run", "--card", typed)
    assert f"of one {card}, with" in done.stdout


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("--dry-run --card H100", "may mean 'NVIDIA H100 80GB HBM3' or"),
        ("--dry-run --card H900", "no card is named 'H900'"),
        ("--dry-run --card H100-40GB", "no card is named 'H100-40GB'"),
        ("--dry-run --card L40S-SXM", "no card is named 'L40S-SXM'"),
        ("--card H200", "--card needs --dry-run"),
    ],
)
def test_a_card_must_be_named_clearly(tool, words, named):
    assert named in tool.run(f"train.llama {words}", code=2).stderr
