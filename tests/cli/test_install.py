import subprocess

import pytest
from conftest import BUILD, records_in


def run(*words, **options):
    return subprocess.run(words, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    return folder


def test_the_archive_finds_its_files_wherever_it_is_unpacked(packages, tmp_path):
    home = tmp_path / "a folder, é"
    home.mkdir()
    run("tar", "-xf", *packages.glob("*.tar.gz"), "-C", home, "--strip-components=1")
    (tmp_path / "link").symlink_to(home / "bin/accelbench")
    command = [tmp_path / "link", "run", "--backend", "cpu", "--out", "r"]
    assert "pi0.infer" in run(*command, "quick", "--dry-run", cwd=tmp_path)
    assert "Report: r/report.html" in run(*command, "kernel.launch", cwd=tmp_path)
    assert [record["status"] for record in records_in(tmp_path / "r")] == ["passed"]

    pages = home / "share/doc/accelbench/docs"
    assert (pages / "../data/record.schema.json").exists()
    assert (pages / "../suites/accept.yaml").exists()

    conformance = [home / "bin/accelbench-conformance", "cpu", "--gtest_filter=Copy/*"]
    assert "[  PASSED  ] 5 tests" in run(*conformance)

    # It used its own plug-in, not the build tree's.
    (home / "lib/accelbench/cpu.so").write_text("not a library")
    done = subprocess.run(
        [tmp_path / "link", "run", "--backend", "cpu"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 2
    assert str(home) in done.stderr


def test_the_debian_package_needs_nothing_of_nvidias(packages, tmp_path):
    debs = list(packages.glob("*.deb"))
    if not debs:
        pytest.skip("dpkg-dev is not installed, so there is no .deb")
    depends = run("dpkg-deb", "--field", *debs, "Depends")
    assert "libhwloc" in depends
    assert "cu" not in depends
    assert run("dpkg-deb", "--field", *debs, "Recommends") == "openmpi-bin\n"
    run("dpkg-deb", "--extract", *debs, tmp_path)
    for file in [
        "man/man1/accelbench.1",
        "bash-completion/completions/accelbench",
        "zsh/vendor-completions/_accelbench",
        "fish/vendor_completions.d/accelbench.fish",
    ]:
        assert "accelbench" in (tmp_path / "usr/share" / file).read_text()
    assert "PASSED" in run(
        tmp_path / "usr/bin/accelbench", "run", "kernel.launch", "--backend", "cpu", cwd=tmp_path
    )
