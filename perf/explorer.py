"""Time the explorer in Chromium, from a click or a key to the painted answer: `python -m perf.explorer`."""

import shutil
import statistics
import subprocess
import sys
import time
from functools import partial

import psutil
from playwright.sync_api import sync_playwright

ARM = """() => { window.answered = new Promise((resolve) => {
  let began
  for (const kind of ["pointerup", "keydown"])
    addEventListener(kind, () => { began ??= performance.now() }, {capture: true, once: true})
  const doc = Bokeh.documents[0]
  const changed = (event) => {
    if (event.attr != "text" || !event.model.css_classes.includes("caption")) return
    if (!event.model.text.includes("<table")) return
    doc.remove_on_change(changed)
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - began)))
  }
  doc.on_change(changed)
})}"""
PIXEL = """([name, across, down]) => {
  const view = [...Bokeh.index.all_views()].find((view) => view.model.name == name)
  const corner = view.canvas_view.el.getBoundingClientRect(), frame = view.frame.bbox
  return [corner.left + frame.left + across * frame.width, corner.top + frame.top + down * frame.height]
}"""


def get_cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def measure_actions(page, server, name, actions):
    times, before = [], get_cpu_seconds(server)
    for action in actions:
        page.evaluate(ARM)
        action()
        times.append(page.evaluate("window.answered"))
        page.wait_for_timeout(350)
    cpu = 1000 * (get_cpu_seconds(server) - before) / len(times)
    print(
        f"{name:22} median {statistics.median(times):4.0f} ms, {min(times):.0f} to {max(times):.0f}; CPU {cpu:.0f} ms",
        flush=True,
    )


command = subprocess.Popen(
    [sys.executable, "-m", "momentumscan", "explore", "--no-browser"], stdout=subprocess.PIPE, text=True
)
try:
    url, server, before = command.stdout.readline().split()[-1], psutil.Process(command.pid), -1
    while get_cpu_seconds(server) - before > 0.02:  # until it has warmed up
        before = get_cpu_seconds(server)
        time.sleep(1)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 1280, "height": 720}
        )
        page.goto(url)
        for tab in ("Zigzag", "Momentum", "Failure strip", "Restarts", "Map"):
            page.get_by_role("radio", name=tab).check()
            page.locator(".caption:visible code").first.wait_for(timeout=120_000)
            page.wait_for_timeout(1000)
            spots = [
                page.evaluate(PIXEL, ["map" if tab == "Map" else f"{tab} landscape", 0.2 + 0.07 * i, 0.3])
                for i in range(9)
            ]
            measure_actions(page, server, f"{tab}, click", [partial(page.mouse.click, *spot) for spot in spots])
            if tab != "Map":
                page.locator(".noUi-handle:visible").first.focus()
                measure_actions(page, server, f"{tab}, slider", [partial(page.keyboard.press, "ArrowRight")] * 9)
            if tab == "Failure strip":
                page.keyboard.press("End")
                page.wait_for_timeout(1000)
                measure_actions(page, server, f"{tab}, κ → 1000", [partial(page.keyboard.press, "ArrowLeft")] * 9)
            if tab == "Restarts":
                page.locator(".bk-Select:visible", has_text="Problem").locator("select").select_option(
                    label="Logistic regression"
                )
                page.wait_for_timeout(1000)
                measure_actions(page, server, f"{tab}, logistic", [partial(page.mouse.click, *spot) for spot in spots])
finally:
    command.terminate()
