"""Each format, read back by an independent consumer."""

import json
import subprocess

import jsonschema
import junitparser
import pytest
from conftest import MIB, ROOT, eventually, need
from markdown_it import MarkdownIt
from prometheus_client.openmetrics.parser import text_string_to_metric_families

SCHEMA = json.loads((ROOT / "docs/report.schema.json").read_text())
LEAKED = (26 * 48 + 8 * 4) * MIB


def test_reports_old_and_new_match_the_schema(machine):
    machine.demo("demo.json")
    machine.job("job.json")
    machine.run(
        "cumemshim",
        "run",
        "--baseline=job.json",
        "--report=compared.json",
        "--",
        "scenarios",
        "Steady",
    )
    machine.run("cumemshim", "run", "--report=killed.json", "--", "scenarios", "Killed", status=-9)
    for path in [*machine.folder.glob("*.json"), ROOT / "tests/data/schema1.json"]:
        jsonschema.validate(json.loads(path.read_text()), SCHEMA)


@pytest.mark.parametrize(
    "edit", [{"schema": 2}, {"verdict": "good"}, {"leaks": [{}]}, {"devices": [{"index": -1}]}]
)
def test_the_schema_refuses(edit):
    stored = json.loads((ROOT / "tests/data/schema1.json").read_text())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(stored | edit, SCHEMA)


def junit_failures(machine, name):
    xml = junitparser.JUnitXml.fromfile(str(machine.folder / name))
    stated = xml.tests, xml.failures, xml.skipped
    xml.update_statistics()
    assert stated == (xml.tests, xml.failures, xml.skipped)
    return [
        (suite.name, case.name, case.result[0].message)
        for suite in xml
        for case in suite
        if case.is_failure
    ]


def test_junit_fails_the_gates_that_tripped(machine):
    machine.demo("demo.xml")
    [(suite, gate, message)] = junit_failures(machine, "demo.xml")
    assert (suite, gate) == ("demo", "leak")
    assert "26 blocks from Pipeline::DecodeFrame" in message
    machine.job("job.xml")
    assert [each[:2] for each in junit_failures(machine, "job.xml")] == [
        ("scenarios Steady, rank 1", "leak")
    ]
    machine.run("cumemshim", "run", "--fail-on=leak", "--report=none.xml", "--", "true", status=86)
    assert [each[1] for each in junit_failures(machine, "none.xml")] == ["observed"]


def test_junit_keeps_names_as_text(machine):
    machine.hostile("hostile.xml")
    [(suite, _, _)] = junit_failures(machine, "hostile.xml")
    assert suite.startswith("</script><img src=x onerror=document.title='taken'><!--]]>&amp;\"")


def markdown_tokens(text):
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    return [token for block in blocks for token in [block, *(block.children or [])]]


def test_markdown_keeps_names_in_code(machine):
    machine.demo("demo.md")
    machine.hostile("hostile.md")
    plain, hostile = (markdown_tokens(machine.read(name)) for name in ("demo.md", "hostile.md"))
    assert {"1.22 GiB", "26", "cumemshim: ❌ fail"} <= {token.content for token in plain}
    assert [token.type for token in hostile] == [token.type for token in plain]
    assert {token.type for token in hostile if "@user" in token.content} == {
        "inline",
        "code_inline",
        "fence",
    }


def samples(text):
    subprocess.run([need("promtool"), "check", "metrics"], input=text, text=True, check=True)
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def test_metrics_are_refreshed_while_the_program_runs(machine):
    def figure(name):
        found = (
            samples(machine.read("live.prom")) if (machine.folder / "live.prom").exists() else []
        )
        return [sample.value for sample in found if sample.name == f"cumemshim_{name}"]

    with machine.start(
        "cumemshim", "run", "--report=live.prom", "--refresh=1", "--", "scenarios", "StepWhenTold"
    ) as program:
        for in_use in (64 * MIB, 128 * MIB):
            program.stdin.write(b"\n")
            eventually(lambda wanted=in_use: figure("in_use_bytes") == [wanted])
        assert figure("running") == [1]
    assert (figure("running"), figure("peak_in_use_bytes")) == ([0], [128 * MIB])


def test_metrics_of_a_job_and_of_hostile_names(machine):
    machine.job("job.json")
    merged = samples(machine.run("cumemshim", "report", "--format=openmetrics", "job.json"))
    peaks = {
        each.labels["rank"]: each.value / MIB
        for each in merged
        if each.name == "cumemshim_peak_in_use_bytes"
    }
    assert peaks == {"0": 200, "1": 200, "2": 300, "3": 200}
    machine.hostile("hostile.prom")
    [leaked] = [
        each
        for each in samples(machine.read("hostile.prom"))
        if each.name == "cumemshim_leaked_bytes"
    ]
    assert leaked.value == LEAKED
    assert "&amp;\"'``` | \\| @user" in leaked.labels["host"]


def test_bytes_that_are_no_text_break_no_format(machine):
    files = "a.json,a.xml,a.md,a.html,a.prom,a.txt"
    odd = "\udcff\udcc3\x01\x1b[2J"
    shown = machine.run(
        "cumemshim", "run", f"--report={files}", "--", "scenarios", "Steady", odd, SCOPE=odd
    )
    for text in [shown, *map(machine.read, files.split(","))]:
        assert not set(text) & {"\x01", "\x1b"}
    assert "scope \\xff\\xc3\\x01\\x1b[2J" in shown
    assert junit_failures(machine, "a.xml") == []
