"""Stages on this host alone. Several nodes are in test_slurm."""

import json
import re

import pytest
from launching import needs_mpi
from stand_ins import StandIns

STAGES = """
stages:
  node: [&small {name: kernel.gemm, params: {m: 32, n: 32, k: 32}}]
  devices: [{name: soak, params: {duration: 0.1, size: 4MiB}}]
  pairs: [*small]
"""
WITHOUT_CARDS = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}


def verdict(tool):
    return json.loads((tool.out / "diagnosis.json").read_text())["verdict"]


def test_stages_land_in_one_folder_and_resume_runs_only_what_is_missing(tool):
    tool.run(f"{tool.suite(STAGES)} --set m=16")
    before = tool.records()
    assert [record["benchmark"] for record in before] == ["kernel.gemm", "soak"]
    assert before[0]["params"]["m"] == 16
    assert (tool.out / "good-hosts.txt").read_text() == "", "nothing rates a lone processor"
    assert (tool.out / "undecided-hosts.txt").read_text().split() == [before[0]["host"]]
    assert before[0]["trial"] == {"name": f"node/{before[0]['host']}", "stage": "node", "round": 1}
    assert (tool.out / "report.html").exists()

    next(tool.out.glob("stages/devices/*/results.jsonl")).write_text("")
    assert "same options" in tool.run("--resume", code=2).stderr
    tool.run("--resume --set m=16")
    after = tool.records()
    assert after[0] == before[0]
    assert after[1]["benchmark"] == "soak"
    assert after[1] != before[1]


def test_a_setting_can_lengthen_the_burn_in_alone(tool):
    tool.run(f"{tool.suite(STAGES)} --set soak.duration=0.2")
    assert [record["params"]["duration"] for record in tool.records()] == [0, 0.2]


def test_a_bad_node_leaves_and_sets_the_exit_code(tool):
    tool.run(f"{tool.suite(STAGES)} --inject corrupt", code=1)
    assert tool.statuses() == ["failed"]
    assert verdict(tool) == "fail"
    assert (tool.out / "bad-hosts.txt").read_text().split() == [tool.records()[0]["host"]]


def test_it_never_falls_to_the_processor_unasked(tool):
    done = tool.call("run", tool.suite(STAGES), "--out", "plain", env=WITHOUT_CARDS)
    assert done.returncode == 2
    assert "pass --backend cpu" in done.stderr

    site = tool.suite("models: [{names: NVIDIA H200, reason: bought, network: rdma}]", "site.yaml")
    done = tool.call("run", "accept", "--profile", site, "--out", "out", env=WITHOUT_CARDS)
    assert done.returncode == 1, done.stdout + done.stderr
    assert (tool.out / "good-hosts.txt").read_text() == ""
    assert {record["trial"]["stage"] for record in tool.records()} == {"roll-call"}


def test_slowness_is_retested_before_it_condemns(tool):
    listed = json.loads(tool.call("list", "--json").stdout)["backends"]
    (cpu,) = (each["devices"][0]["name"] for each in listed if each["name"] == "cpu")
    limit = {"benchmark": "kernel.launch", "metric": "time", "limit": 1e-12}
    site = json.dumps({"models": [{"names": cpu, "reason": "a drill", "figures": [limit]}]})
    words = (
        f"{tool.suite('stages: {node: [kernel.launch]}')} --profile {tool.suite(site, 's.json')}"
    )
    tool.run(words, code=1)
    assert [record["trial"]["round"] for record in tool.records()] == [1, 2, 3]
    judged = tool.call("diagnose", "out", "--json").stdout
    assert judged == (tool.out / "diagnosis.json").read_text()

    # A retest that does not repeat it clears the node.
    (retest,) = tool.out.glob("stages/node/*@2/results.jsonl")
    fast = json.loads(retest.read_text())
    fast["metrics"]["time"]["value"] = 1e-13
    retest.write_text(json.dumps(fast) + "\n")
    tool.run("--resume")
    assert (tool.out / "good-hosts.txt").read_text().split() == [fast["host"]]


def test_a_cards_errors_in_an_early_trial_reach_the_verdict(tool):
    tool.run(f"{tool.suite(STAGES)} --devices 0,1")
    (path,) = tool.out.glob("stages/node/*/run.json")
    manifest = json.loads(path.read_text())
    manifest["hosts"][0]["devices"][1]["details"]["in_run.xid.63"] = 1
    path.write_text(json.dumps(manifest))
    tool.run("--resume --devices 0,1")
    findings = json.loads((tool.out / "diagnosis.json").read_text())["findings"]
    assert [each["device"] for each in findings if each["kind"] == "xid"] == [1]


def test_resuming_erases_no_wrong_data_of_a_trial_that_it_does_not_repeat(tool):
    tool.run(tool.suite(STAGES))
    (first,) = tool.out.glob("stages/node/*/results.jsonl")
    wrong = json.loads(first.read_text()) | {"status": "failed", "reason": "bad bit", "metrics": {}}
    retest = first.parent.with_name(first.parent.name + "@2")
    retest.mkdir()
    (retest / "results.jsonl").write_text(json.dumps(wrong) + "\n")
    tool.run("--resume", code=1)
    assert (tool.out / "bad-hosts.txt").read_text().split() == [wrong["host"]]


def test_what_stops_every_node_condemns_none(tool):
    assert (
        "matches 0 devices" in tool.run(f"{tool.suite(STAGES)} --devices GPU-ffff", code=2).stderr
    )


@needs_mpi
def test_the_shipped_suite_passes_every_stage_that_one_host_has(tool):
    done = tool.call(*tool.run_words("accept --ranks 2 --set duration=0.1 --set size=1MiB"))
    assert set(tool.statuses()) == {"passed"}, done.stdout + done.stderr
    stages = {folder.name for folder in (tool.out / "stages").iterdir() if folder.is_dir()}
    assert stages == {"node", "devices", "links", "cluster"}


@needs_mpi
def test_experts_are_made_to_divide_among_the_ranks(tool):
    cluster = "  cluster: [{name: ep.normal, params: {tokens: 4, hidden: 128}}]"
    tool.run(f"{tool.suite(STAGES + cluster)} --ranks 3")
    assert tool.records()[-1]["params"]["experts"] == 258


def estimate(tool, nodes, *more):
    words = f"submit slurm accept --nodes {nodes} --gpus-per-node 8 --dry-run".split()
    done = tool.call(*words, *more, env={"PATH": ""})
    assert done.returncode == 0, done.stderr
    rounds = {name: int(count) for name, count in re.findall(r"(?m)^([a-z]+) +(\d+) ", done.stderr)}
    return rounds, int(re.search(r"About (\d+) min", done.stderr)[1])


def test_1024_nodes_plan_to_under_30_minutes_in_no_more_rounds_than_64(tool):
    rounds, minutes = estimate(tool, 1024)
    assert rounds == {"node": 1, "devices": 1, "links": 1, "fabric": 2, "pairs": 2, "cluster": 2}
    assert 10 < minutes < 30
    assert estimate(tool, 64)[0] == rounds | {"cluster": 1}
    assert estimate(tool, 1024, "--set", "soak.duration=65min")[1] == minutes + 60


# Each step passes at once, with a record that lists its nodes.
SRUN = """#!/bin/bash
echo "${NCCL_MNNVL_ENABLE:-} fence=$SLURM_PMIX_FENCE job=$SLURM_JOB_NODELIST $*" >>"${0%/*}/steps"
nodes=${4#--nodelist=}
while [[ $1 != --out ]]; do shift; done
mkdir -p "$2"
cp "${0%/*}/run.json" "$2"
ranks=$(printf '{"host": "%s", "device": {"index": 0}},' ${nodes//,/ })
line=$(<"${0%/*}/record")
echo "{\\"host\\": \\"${nodes%%,*}\\", \\"ranks\\": [${ranks%,}], ${line:1}" >"$2/results.jsonl"
"""


def steps_on_slurm(tool, stages, nodes, ranks, topology=""):
    tool.run("kernel.launch --devices 0")
    tools = StandIns(tool.folder)
    tools.add(
        "scontrol", f"print({topology!r} if 'topology' in words else words[2].replace(',', '\\n'))"
    )
    (tools.folder / "srun").write_text(SRUN)
    (tools.folder / "srun").chmod(0o755)
    (tool.out / "results.jsonl").rename(tools.folder / "record")
    manifest = json.loads((tool.out / "run.json").read_text()) | {"hosts": []}
    (tools.folder / "run.json").write_text(json.dumps(manifest))
    words = f"run {tool.suite(stages)} --backend cpu --ranks {ranks} --out staged".split()
    done = tool.call(*words, env={"PATH": tools.path, "SLURM_JOB_NODELIST": ",".join(nodes)})
    assert done.returncode == 0, done.stdout + done.stderr
    return (tools.folder / "steps").read_text().splitlines()


def test_steps_start_mpi_with_the_fence_that_waits(tool):
    stages = "stages: {node: [kernel.launch], cluster: [collective.all_reduce]}"
    steps = steps_on_slurm(tool, stages, "ab", ranks=1)
    assert {step.split()[0] for step in steps if "--mpi=pmix" in step} == {"fence=ring"}


def test_a_step_takes_its_own_nodes_for_the_jobs_in_the_jobs_order(tool):
    order = ["n9", "n10", "n2", "n1"]
    stages = "stages: {node: [kernel.launch], pairs: [collective.all_reduce]}"
    pairs = [step for step in steps_on_slurm(tool, stages, order, ranks=1) if "--nodes=2" in step]
    assert len(pairs) == 4
    for step in pairs:
        job, own = re.search(r"job=(\S+) .*--nodelist=(\S+)", step).groups()
        assert job.split(",") == sorted(own.split(","), key=order.index)


def test_at_5120_ranks_experts_run_in_parts_and_the_rest_as_a_whole(tool):
    stages = "stages: {node: [kernel.launch], cluster: [collective.all_reduce, ep.normal]}"
    steps = steps_on_slurm(tool, stages, [f"n{i}" for i in range(80)], ranks=64)
    whole, *parts = (step for step in steps if "/stages/cluster/" in step)
    assert "--ntasks=5120" in whole
    suite = re.search(r" run (\S+)", whole)[1]
    assert "experts=" not in whole
    planned = tool.call("run", suite, "--backend", "cpu", "--dry-run").stdout
    assert ("collective.all_reduce" in planned, "ep." in planned) == (True, False)
    sizes = [re.search(r"--ntasks=(\d+) .*cluster.yaml .*experts=\1$", step)[1] for step in parts]
    assert sorted(sizes) == ["1664", "1728", "1728"]


@pytest.mark.parametrize("kind", ["SwitchName={} Level=0 LinkSpeed=1", "BlockName={} BlockIndex=0"])
def test_the_fabric_stage_pairs_nodes_by_slurms_topology_and_keeps_off_nvlink(tool, kind):
    topology = f"""{kind.format("x")} Nodes=a,d,other
{kind.format("y")} Nodes=b,c
SwitchName=top Level=1 LinkSpeed=1 Nodes=a,b,c,d,other Switches=x,y"""
    stages = "stages: {node: [kernel.launch], fabric: [fabric.rails]}"
    steps = steps_on_slurm(tool, stages, "abcd", 1, topology)
    assert [step.startswith("0 ") for step in steps] == [False] * 4 + [True] * 4
    pairs = [re.search(r"--nodelist=(\S+)", step)[1] for step in steps[4:]]
    assert (sorted(pairs[:2]), sorted(pairs[2:])) == (["a,d", "b,c"], ["a,b", "c,d"])
    kept = json.loads((tool.folder / "staged/run.json").read_text())["acceptance"]["switches"]
    assert kept == {"x": ["a", "d"], "y": ["b", "c"]}


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("stages: {nodes: [soak]}", "", "suite.yaml:1: unknown stage 'nodes'"),
        ("stages: {pairs: [soak]}", "", "must include 'node'"),
        ("stages: [soak]", "", "must map each stage"),
        ("stages: {node: []}", "", "at least one entry"),
        ("{stages: {node: [soak]}, benchmarks: [soak]}", "", "not both"),
        (STAGES, "soak", "named alone"),
        (STAGES, "--inject crash@1", "counts nodes"),
    ],
)
def test_bad_stages_are_refused(tool, text, more, message):
    assert message in tool.run(f"{tool.suite(text)} {more}", code=2).stderr
    assert not tool.out.exists()
