"""The HTML report in headless Chromium. Screenshots are left in build/screenshots."""

import json
import shutil

import pytest
from harness import ROOT, gradparity
from playwright.sync_api import expect, sync_playwright

SCREENSHOTS = ROOT / "build" / "screenshots"
MARKUP = "</script><img src=x onerror=alert(1)> \"quoted\" 'é' &amp; {x}"


def sample():
    return json.loads((ROOT / "tests" / "formats" / "report-1.json").read_text())


def render(report, folder):
    (folder / "report.json").write_text(json.dumps(report))
    done = gradparity("report", folder, "--format", "html")
    assert done.returncode == 0, done.stderr
    return (folder / "index.html").as_uri()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """500 models in 40 modes: 50 with frozen inputs, 25 whose state drifts, and the rest healthy."""
    report = sample()
    frozen, drifting, healthy = report["models"]
    variants = [
        {"tuning": tuning, "parallel": parallel, "precision": precision, "backward": backward}
        for tuning in ["full", "lora"]
        for parallel in ["none", "ddp"]
        for precision in ["fp32", "bf16", "fp16"]
        for backward in (["outside"] if precision == "fp32" else ["outside", "inside"])
    ]
    report["models"] = []
    for number in range(500):
        model = frozen if number % 10 == 0 else drifting if number % 20 == 1 else healthy
        cases = [{**one, "mode": one["mode"] | more} for more in variants for one in model["cases"][:2]]
        report["models"].append({**model, "subject": f"hf:model{number:03}", "cases": cases})
    return render(report, tmp_path_factory.mktemp("large"))


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)  # A loaded machine is no failure.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """Fails the test if a page raises, opens a dialog or loads anything but itself."""
    page = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True)
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request))
    yield page
    page.close()
    assert faults == []


def test_search_and_filters_narrow_the_grid(page, large):
    page.goto(large)
    page.screenshot(path=SCREENSHOTS / "index.png")
    rows = page.locator("#grid tbody tr:not([hidden])")
    expect(rows).to_have_count(500)
    expect(page.locator(".causes summary")).to_contain_text(["50 models", "25 models"])
    page.fill("#search", "MODEL04")
    expect(rows).to_have_count(10)
    page.click(".tile[data-status=fail]")
    expect(rows.locator("th")).to_have_text(["hf:model040", "hf:model041"])
    page.select_option("#cause", "state-mutated")
    expect(page.locator("#shown")).to_have_text("1 of 500 shown")
    page.fill("#search", "absent")
    expect(page.get_by_text("No model matches.")).to_be_visible()


def test_a_cell_leads_to_its_case_and_reads_without_colour(page, large):
    page.goto(large)
    row = page.locator("#grid tbody tr").first
    expect(row.locator("td:not(.status)")).to_have_text(["✕"] * 20 + ["✓"] * 20)
    row.locator("td.fail").last.click()
    expect(page.locator("h1")).to_contain_text("hf:model000")
    expect(page.locator("details[open] summary")).to_contain_text("reentrant/fp16/inside/lora/ddp/single")


def test_a_model_page_shows_the_line_the_remedy_the_command_and_the_plots(page, tmp_path):
    page.goto(render(sample(), tmp_path))
    page.click("#grid a:has-text('frozen_inputs.py')")
    page.screenshot(path=SCREENSHOTS / "model.png", full_page=True)
    failure = page.locator("#frozen-inputs")
    expect(failure.locator(".source pre")).to_have_text("41h = self.embed(ids)")
    expect(failure.locator("h4 .badge")).to_have_text("✓ verified")
    expect(failure.locator(".command pre")).to_have_text(sample()["models"][0]["cases"][0]["reproduce"])
    expect(page.locator(".choice:visible .missing")).to_have_count(3)
    page.select_option("#plotted", index=1)
    expect(page.locator(".choice").nth(0)).to_be_hidden()
    expect(page.locator(".choice").nth(1)).to_be_visible()
    expect(page.locator(".plot .control")).to_have_count(2)

    page.set_viewport_size({"width": 400, "height": 900})
    page.emulate_media(color_scheme="dark")
    page.screenshot(path=SCREENSHOTS / "model-narrow.png")
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_names_and_messages_stay_text(page, tmp_path):
    report = sample()
    report["environment"][MARKUP] = MARKUP
    model = report["models"][0]
    model.update({"subject": MARKUP, "class": MARKUP, "output": MARKUP, "notes": [MARKUP]})
    for case in model["cases"]:
        case.update(output=MARKUP, reproduce=MARKUP, layers=[{"layer": MARKUP, "error": 0.1}])
        for finding in case["findings"]:
            finding.update(message=MARKUP, module=MARKUP, file=MARKUP, source=MARKUP, evidence=[MARKUP])
    page.goto(render(report, tmp_path))
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("#grid a").first).to_have_text(MARKUP)
    page.locator("#grid a").first.click()
    expect(page).to_have_title(f"{MARKUP} · gradparity")
    expect(page.locator("#frozen-inputs .message")).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
