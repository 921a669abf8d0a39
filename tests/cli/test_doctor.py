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
