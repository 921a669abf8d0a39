"""AMD's kernels: their source on the emulator, and what the compiler made of them."""

import os
import pathlib
import re
import struct
import subprocess

import pytest
from conftest import BUILD, ROOT
from test_hip import MAY_SKIP, PLUGIN

LLVM = pathlib.Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "llvm/bin")
if not LLVM.exists():
    LLVM = ROOT / "build/rocm/llvm/bin"
ARCHITECTURES = ["gfx942", "gfx950"]
LDS_BYTES = {"gfx942": 64 * 1024, "gfx950": 160 * 1024}
WIDE_BLOCK = "SummingBlock<128, true>"
WHOLE_SUITE = "ACCELBENCH_WHOLE_SUITE" in os.environ
# Enough to run every kernel, once the emulator has few compute units.
QUICK_TESTS = """
    Synthesize.* Digest.* FindDeviation.* Engines/* Timer.* CapturedGraph.* Rows/* RmsNorm/*
    Models/* Training*/* Shapes/* */causal_suffix_*_both
    Grouped/* Layers/*
    */grouped_64_forward */grouped_72_forward */grouped_128_forward */short_queries_in_a_cache
    */causal_40_forward KernelPath.* Modulate/*_3x7x1001_* */window_45_64 Generation.*
    */short_queries_64_both
"""
BUT_NOT = """
    TrainingGemms/* */linear_* */squares */*_1500x256* */*_51x1024* */*_33x4096* */fp32_3x40000*
    */bf16_3x40000_residual Shapes/*/two_nodes_* */causal_suffix_fp32_both */many_experts_*
    Grouped/*/every_*
"""
QUICK = {
    "ACCELBENCH_EMULATOR_UNITS": "8",
    "GTEST_FILTER": "-".join(":".join(tests.split()) for tests in (QUICK_TESTS, BUT_NOT)),
}


def code_objects(architecture):
    """From the plug-in's offload bundles, one for each source file."""
    library = PLUGIN.read_bytes()
    for bundle in re.finditer(b"__CLANG_OFFLOAD_BUNDLE__", library):
        (entries,) = struct.unpack_from("<Q", library, bundle.end())
        at = bundle.end() + 8
        for _ in range(entries):
            offset, size, length = struct.unpack_from("<QQQ", library, at)
            at += 24 + length
            if library[at - length : at].decode().endswith(architecture):
                yield library[bundle.start() + offset :][:size]


def llvm(program, *words):
    return subprocess.check_output([LLVM / program, *words], text=True)


def plain_names(symbols):
    """Without what GCC for the host and clang for a card spell differently."""
    names = subprocess.check_output(["c++filt", "--no-params", *symbols], text=True)
    return names.replace("HIP_vector_type<unsigned int, 4u>", "uint4").splitlines()


def built_kernels(architecture, folder):
    """The metadata of each, and the file that holds it, by its name."""
    if MAY_SKIP and not (PLUGIN.exists() and any(code_objects(architecture))):
        pytest.skip(f"this build has no code objects for {architecture} to read")
    kernels = []
    for number, code in enumerate(code_objects(architecture)):
        file = folder / f"{number}.co"
        file.write_bytes(code)
        for notes in llvm("llvm-readelf", "--notes", file).split("- .agpr_count:")[1:]:
            facts = re.findall(r"^    \.(\w+): +(\S+)$", notes, re.MULTILINE)
            kernels.append({key: int(it) if it.isdigit() else it for key, it in facts})
            kernels[-1]["file"] = file
    by_name = dict(zip(plain_names(each["name"] for each in kernels), kernels, strict=True))
    assert len(by_name) == len(kernels) > 0
    return by_name


def emulated(name):
    plugin = PLUGIN.with_name(f"emulated-{name}.so")
    if MAY_SKIP and not WHOLE_SUITE and not plugin.exists():
        pytest.skip("this build has no AMD emulator")
    return plugin


def conformance(plugin, env):
    done = subprocess.run(
        [BUILD / "bin/accelbench-conformance", plugin.stem, "--gtest_brief=1"],
        env={**os.environ, "OMP_NUM_THREADS": "1", **env},
        capture_output=True,
        text=True,
        timeout=7200 if WHOLE_SUITE else 900,
        check=False,
    )
    return done.returncode, done.stdout + done.stderr


def launches_in(log, plugin):
    """Each as its kernel's name, its block's threads, and its dynamic LDS."""
    table = subprocess.check_output(["nm", "--defined-only", plugin], text=True)
    symbols = {int(line.split()[0], 16): line.split()[2] for line in table.splitlines()}
    launches = [list(map(int, line.split())) for line in set(log.read_text().splitlines())]
    names = plain_names(symbols[offset] for offset, *_ in launches)
    return [(name, *sizes) for name, (_, *sizes) in zip(names, launches, strict=True)]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kernel_runs_and_conforms_with_64_lanes(architecture, tmp_path):
    plugin = emulated(architecture)
    log = tmp_path / "launches"
    status, output = conformance(
        plugin, {"ACCELBENCH_EMULATOR_LOG": str(log), **({} if WHOLE_SUITE else QUICK)}
    )
    assert status == 0, output

    kernels = built_kernels(architecture, tmp_path)
    launches = launches_in(log, plugin)
    ran = {name for name, *_ in launches}
    # Both architectures have every kernel, and only gfx950 has the LDS for this one.
    too_large = {name for name in kernels if architecture == "gfx942" and WIDE_BLOCK in name}
    never_ran = sorted(kernels.keys() - ran - too_large)
    assert not never_ran, "\n".join(["No test has run these kernels:", *never_ran])
    for name, threads, lds_bytes in launches:
        facts = kernels[name]
        assert threads <= facts["max_flat_workgroup_size"], name
        assert lds_bytes + facts["group_segment_fixed_size"] <= LDS_BYTES[architecture], name


def test_a_wrong_lane_index_fails_the_suite():
    status, output = conformance(
        emulated("wrong-lane"), {"GTEST_FILTER": "Attention/*/grouped_64_forward"}
    )
    assert status == 1, output
    assert re.search(r"o\[\d+\] of set 0 is \S+, expected", output), output


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_attention_is_on_the_matrix_units_and_no_kernel_spills(architecture, tmp_path):
    on_matrix_units = []
    for name, facts in built_kernels(architecture, tmp_path).items():
        assert facts["wavefront_size"] == 64, name
        assert facts["vgpr_spill_count"] == facts["private_segment_fixed_size"] == 0, name
        # Scalars spill to lanes of a vector register, which only a kernel of one block can afford.
        assert facts["sgpr_spill_count"] == 0 or "::combine<" in name, name
        # A SIMD has 512 registers for each lane, and should hold two waves.
        assert facts["vgpr_count"] <= 256, name
        if "flash_attention" in name:
            listing = llvm("llvm-objdump", f"--disassemble-symbols={facts['name']}", facts["file"])
            assert "v_mfma_f32_16x16x16_bf16" in listing, name
            on_matrix_units.append(name)
    assert {"backward" in name for name in on_matrix_units} == {False, True}
