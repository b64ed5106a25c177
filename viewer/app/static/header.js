// The top of the page: what the trace is, its warnings, and failures.

import {byId, counted, element} from "./dom.js"
import {formatTime} from "./time.js"

export function showHeader(outline) {
  const {name, command, duration, threads, events, samples, complete, warnings} = outline
  const lanes = threads.filter(([, , , lane]) => lane).length
  document.title = `${name} – timeloom`
  byId("trace-name").textContent = name
  if (outline.home) {
    Object.assign(byId("home"), {hidden: false, href: outline.home, textContent: outline.base ? "← Compare" : "← Run"})
    byId("share").hidden = false
    byId("share").onclick = ({target}) => target.search = new URLSearchParams({to: location.pathname + location.hash})
  }
  byId("base-name").textContent = outline.base ? `against ${outline.base}` : ""
  byId("base-name").hidden = !outline.base
  byId("command").textContent = outline.short_command
  byId("command").title = command
  byId("facts").textContent = [
    outline.has_timeline ? formatTime(duration) : "totals, no timeline",
    // Totals that say nothing of threads are kept under a single one.
    (outline.has_timeline || threads.length > 1) && counted(threads.length - lanes, "thread"),
    lanes > 0 && counted(lanes, "lane"),
    events > 0 && counted(events, "event"),
    samples > 0 && counted(samples, "sample"),
  ].filter(Boolean).join(" · ")

  const notice = byId("notice"), button = byId("show-notice")
  notice.firstChild.replaceChildren(...warnings.map((text) => element("li", {}, text)))
  // Once the user has hidden the warnings, a new edition of the trace leaves them so.
  if (button.hidden || warnings.length === 0) notice.hidden = warnings.length === 0
  button.hidden = warnings.length === 0
  button.textContent = (complete ? "" : "Incomplete · ") + counted(warnings.length, "warning")
  for (const each of [button, notice.lastChild]) each.onclick = () => notice.hidden = !notice.hidden
}

export function showFailure(sentence) {
  const banner = byId("failure")
  banner.firstChild.textContent = sentence
  banner.lastChild.onclick = () => location.reload()
  banner.hidden = false
}
