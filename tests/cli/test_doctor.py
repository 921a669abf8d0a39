import json


def test_doctor_gives_every_back_end_and_a_verdict_that_matches_its_checks(tool):
    done = tool.call("doctor", "--json")
    answer = json.loads(done.stdout)
    backends = {c["subject"]: c for c in answer["checks"] if c["name"] == "backend"}
    assert set(backends) == {"cuda", "hip", "pjrt", "cpu"}
    assert backends["cpu"]["state"] == "ok"
    assert all(check["detail"] for check in answer["checks"])
    assert all(check["remedy"] for check in answer["checks"] if check["state"] == "problem")
    states = {check["state"] for check in answer["checks"]}
    expected = 1 if "problem" in states else 3 if "unknown" in states else 0
    assert done.returncode == expected
    assert answer["verdict"] == {0: "pass", 1: "fail", 3: "incomplete"}[expected]
    assert f"Doctor: {answer['verdict']}." in tool.call("doctor").stdout


def test_doctor_reads_the_limits_of_its_own_process(tool):
    done = tool.call("doctor", "--json", prefix=["bash", "-c", 'ulimit -l 32; exec "$@"', "-"])
    (memlock,) = (c for c in json.loads(done.stdout)["checks"] if c["name"] == "memlock")
    assert memlock["detail"].startswith("32")


def test_doctor_answers_in_json_when_it_refuses(tool):
    done = tool.call("doctor", "--json", "--profile", "absent.yaml")
    assert done.returncode == 2
    assert json.loads(done.stdout)["checks"] == []


def problems_under(tool, model, demands=""):
    tool.suite(f"models: [{{names: [{json.dumps(model)}], reason: ours, {demands}}}]", "site.yaml")
    done = tool.call("doctor", "--json", "--profile", "site.yaml")
    found = {c["name"] for c in json.loads(done.stdout)["checks"] if c["state"] == "problem"}
    assert (done.returncode == 1) == bool(found)
    return found


def test_doctor_fails_a_host_that_is_not_what_the_profile_says(tool):
    listed = json.loads(tool.call("list", "--json").stdout)["backends"]
    (cpu,) = (each["devices"][0]["name"] for each in listed if each["name"] == "cpu")
    usual = problems_under(tool, cpu, "devices: 1")
    assert not usual & {"model", "devices", "driver_version", "nics"}
    assert problems_under(tool, "Made-up") - usual == {"model"}
    demands = "devices: 2, driver: 580, nics: {count: 99, gbps: 400}"
    assert problems_under(tool, cpu, demands) - usual == {"devices", "driver_version", "nics"}
