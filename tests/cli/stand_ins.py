"""Small programs that stand in for other people's, and note how they were called."""

import json
import os
import pathlib

LOGS = pathlib.Path(__file__).parent / "logs"
AWKWARD = "a b 'c' \"d\" $(touch pwned) `touch pwned` %j\nline"


class StandIns:
    def __init__(self, folder):
        self.folder = folder / "stand-ins"
        self.folder.mkdir()
        self.path = f"{self.folder}:{os.environ['PATH']}"

    def add(self, name, body=""):
        """`body` is Python, with the arguments in `words`."""
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(
            "#!/usr/bin/python3 -S\nimport json, os, sys\nwords = sys.argv[1:]\n"
            f"with open({str(file) + '.calls'!r}, 'a') as calls:\n"
            "    calls.write(json.dumps({'words': words, 'env': dict(os.environ)}) + '\\n')\n"
            f"{body}\n"
        )
        file.chmod(0o755)

    def calls(self, name):
        lines = (self.folder / f"{name}.calls").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def add_ep_tools(self):
        """DeepEP and MoRI as scripts that print sample logs. Returns their variables."""
        for name, log in {
            "tests/test_intranode.py": "deepep_intranode",
            "tests/test_internode.py": "deepep_internode",
            "tests/test_low_latency.py": "deepep_low_latency",
            "tests/python/ops/bench_dispatch_combine.py": "mori_intranode",
            "examples/ops/dispatch_combine/test_dispatch_combine_internode.py": None,
        }.items():
            self.add(name, f"print({(LOGS / f'{log}.log').read_text()!r})" if log else "")
        table = (LOGS / "mori_internode.log").read_text()
        self.add("torchrun", f"print({table!r} if '--node_rank=0' in words else 'done')")
        return {"DEEPEP_ROOT": str(self.folder), "MORI_ROOT": str(self.folder), "PATH": self.path}

    def add_docker(self):
        """It runs the command here, with only the variables that it was told to pass."""
        self.add(
            "docker",
            "names = [words[i + 1] for i, word in enumerate(words) if word == '--env']\n"
            "env = {name: os.environ[name] for name in [*names, 'PATH'] if name in os.environ}\n"
            "if words[0] == 'run':\n"
            "    os.execvpe('accelbench', words[words.index('accelbench'):], env)",
        )
