"""The HTML report, in Chromium."""

import json

import pytest
from conftest import MIB
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys


class Page:
    def __init__(self, browser, folder):
        self.browser = browser
        self.folder = folder

    def open(self, name):
        self.browser.get((self.folder / name).as_uri())

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        return self.browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
        )

    def hover(self, element):
        webdriver.ActionChains(self.browser, duration=0).move_to_element(element).perform()
        return self.all("#tip")[0].text


@pytest.fixture
def page(browser, machine):
    yield Page(browser, machine.folder)
    # An error in the script, or anything that it tried to fetch, is in the log.
    assert browser.get_log("browser") == []


def test_the_timeline_has_the_budget_and_the_events(machine, page):
    machine.demo("demo.html")
    page.open("demo.html")
    assert page.texts("#verdict") == ["fail"]
    assert "budget 2.00 GiB" in page.texts("svg text")
    assert "refused by the budget" in page.hover(page.all(".event.oom path")[0])
    height = {name: page.all(f"path.{name}")[0].rect["height"] for name in ("in_use", "committed")}
    assert height["in_use"] / height["committed"] == pytest.approx(1280 / 2038, abs=0.01)
    page.all("input[name=committed]")[0].click()
    assert not page.all("path.committed")


def test_it_opens_on_the_oom_and_any_moment_has_its_holders(machine, page):
    machine.demo("demo.html")
    page.open("demo.html")
    assert page.texts(".holders div")[0] == "1.22 GiB Pipeline::DecodeFrame demo.cc:31"
    assert page.texts("#map h2") == ["Fragmentation at the last OOM"]
    assert len(page.all("path.band")) >= 3
    page.all("rect.plot")[0].send_keys(Keys.HOME)
    assert not page.texts(".moment h3")[0].startswith("1.25 GiB")


def test_a_training_run_is_stacked_by_role_and_has_its_modules(machine, page):
    machine.training("training.html")
    page.open("training.html")
    assert "192 MiB optimizer state" in page.texts(".holders div")
    assert any(text.startswith("layers (") for text in page.texts("#modules-0 .frame"))


def test_the_flame_graph_is_to_scale_and_zooms(machine, page):
    machine.demo("demo.html")
    page.open("demo.html")

    def frame(start):
        return [
            each
            for each in page.all("#leaks .frame")
            if each.get_property("textContent").startswith(start)
        ]

    def share(start):
        return frame(start)[0].rect["width"] / frame("all")[0].rect["width"]

    assert share("Pipeline::BuildThumbnails") == pytest.approx(32 / 1280, abs=0.002)
    frame("Pipeline::BuildThumbnails")[0].click()
    assert share("Pipeline::BuildThumbnails") == 1
    assert not frame("Pipeline::DecodeFrame")
    frame("all")[0].click()
    assert "1.22 GiB, 97.5%" in page.hover(frame("Pipeline::DecodeFrame")[0])


def test_the_map_and_the_table(machine, page):
    machine.demo("demo.html")
    page.open("demo.html")
    assert page.texts("#map small") == ["28.0 MiB free of 32.0 MiB"] * 8
    assert page.hover(page.all(".stretch div")[0]).startswith(
        "4.00 MiB from Pipeline::BuildThumbnails"
    )
    page.all("#sites th button")[1].click()
    page.all("#sites th button")[1].click()
    assert page.texts("#sites td:nth-child(2)")[0] == "32.0 MiB"
    page.all("#sites input")[0].send_keys("LEAK decodeframe")
    assert page.texts("#sites td:nth-child(2)") == ["1.22 GiB"]
    page.all("#sites summary")[0].click()
    page.browser.execute_async_script("setTimeout(arguments[0], 50)")
    assert "main demo.cc" in page.texts("#sites details")[0]


def test_the_oom_leads_and_each_finding_has_its_stack_and_remedy(machine, page):
    machine.demo("demo.html")
    page.open("demo.html")
    oom, largest, *_ = page.texts(".finding")
    assert oom.startswith("OOM GPU 0: 48.0 MiB refused by the budget")
    assert largest.startswith("leak 1.22 GiB in 26 blocks")
    assert "no cuMemFree" in largest and "< main demo.cc" in largest
    assert "Pipeline::DecodeFrame demo.cc:31 · 1.22 GiB" in page.texts("#oom .frame")
    sizes = page.texts("#sites td:nth-child(2)")
    assert (sizes[0], sizes[-1]) == ("1.22 GiB", "32.0 MiB")


def test_the_keyboard_reads_the_timeline_and_zooms(machine, page):
    machine.demo("demo.html")
    page.open("demo.html")

    def press(*keys):
        webdriver.ActionChains(page.browser).send_keys(*keys).perform()
        return page.texts("#tip")[0]

    # The way to stack it and the three figures' boxes come before the plot.
    assert press(Keys.TAB * 5).startswith("0 ms")
    assert "in use 1.25 GiB" in press(Keys.END)
    assert "48.0 MiB refused" in press(Keys.TAB * 2)
    page.all("#leaks .frame")[-1].send_keys(Keys.ENTER)
    assert page.browser.switch_to.active_element == page.all("#leaks .frame")[-1]


def test_a_job_opens_at_its_worst_rank(machine, page):
    machine.job("job.html")
    page.open("job.html")
    assert page.texts("main h1") == ["rank 1"]
    assert page.texts("#processes td:first-child") == ["rank 1", "rank 2", "rank 0", "rank 3"]
    page.all("#processes td button")[1].click()
    assert page.texts(".tile b")[0] == "300 MiB"
    assert page.texts(".scope text") == ["forward"]


def test_names_stay_text(machine, page):
    machine.hostile("hostile.html")
    page.open("hostile.html")
    assert page.texts("h1")[0].startswith("</script><img src=x onerror=")
    assert "/*script*/" in page.texts("h1")[0]
    assert page.browser.title != "taken"
    assert not page.all("img, a")


def test_a_run_in_which_nothing_was_seen(machine, page):
    machine.run("cumemshim", "run", "--report=none.html", "--", "true")
    page.open("none.html")
    assert "no process used CUDA" in page.texts("#summary")[0]


def test_thousands_of_deep_sites_stay_under_five_megabytes(machine, page):
    machine.demo("demo.json")
    report = json.loads(machine.read("demo.json"))
    leak = report["leaks"][0]
    report["leaks"] = [
        leak
        | {
            "id": f"{n:x}",
            "bytes": MIB,
            "stack": [
                leak["stack"][0] | {"function": f"f{n}_{depth}" + "x" * 100} for depth in range(40)
            ],
        }
        for n in range(3072)
    ]
    (machine.folder / "large.json").write_text(json.dumps(report))
    machine.run("cumemshim", "report", "-o", "large.html", "large.json")
    assert (machine.folder / "large.html").stat().st_size < 5_000_000
    page.open("large.html")
    assert "all · 3.00 GiB" in page.texts("#leaks .frame")
    assert "only in the JSON" in page.texts("#sites .bar")[0]
