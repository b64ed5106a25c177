// What making each function faster would gain, and the path's longest steps, from panels/gains.py.

import {element} from "../dom.js"
import {RUN, callOf} from "../path.js"
import {View, empty, grouped, notes, switcher, table} from "./parts.js"

const SHARES = [0.1, 0.25, 0.5, 0.75, 0.9].map((share) => [share, `${100 * share}%`])
const AFTER = {
  start: "after its start", end: "after a thread's end", receiver: "after a late receiver", guess: "after a guessed wait",
}

const groupsOf = (faster, basis) => [
  {title: `If ${100 * faster}% less`, basis: "estimated", hint: "If this alone, with all that it calls, took so much less time", columns: [
    {key: "gain", title: "Gain"}, {key: "predicted", title: "Then", hint: "The path's length then"}]},
  {title: "Time", basis, columns: [
    {key: "inclusive", title: "On path", hint: "On the path, in the function and all that it calls"},
    {key: "on_path", title: "Own", hint: "On the path, in the function itself"},
    {key: "total", title: "All threads", hint: "In the function itself, on the path or off it, without waits for other threads"}]},
]

export default class Gains extends View {
  constructor(container, state, refresh) {
    super(container, state, refresh)
    this.options = {faster: 0.5, call: callOf(state.path)}
    container.append(element("p", {class: "working", role: "status"}, "Replaying the run…"))
    state.on(["path"], () => {
      this.#showTools()
      if (this.options.call === callOf(state.path)) return
      this.options.call = callOf(state.path)
      this.fill()
      if (!container.hidden) refresh()
    })
    this.#showTools()
  }

  #showTools() {
    const {state} = this, lit = state.path !== null
    const choose = (faster) => {
      this.set({faster})
      this.#showTools()
    }
    this.setTools(
      element("span", {class: "faint"}, "Less time"),
      switcher("faster", this.options.faster, SHARES, choose),
      ...callOf(state.path) ? [element("button", {"data-focus": "run", click: () => state.set("path", RUN)}, "Whole run")] : [],
      element("button", {"aria-pressed": String(lit), "data-focus": "light", click: () => state.set("path", lit ? null : RUN)}, "Light path"))
  }

  #goTo({thread, start, end}) {
    const margin = (end - start) / 4
    this.state.set("path", this.state.path ?? RUN)
    this.state.visit({thread, start: start - margin, end: end + margin})
  }

  /** A process has no function to mark, so its row leads to its lanes. */
  #gain(row, groups) {
    const line = this.line(row, groups)
    if (row.place) line.addEventListener("click", () => this.#goTo(row.place))
    return line
  }

  #step({place, duration, start, thread, name, after}) {
    const words = [thread, after && (AFTER[after] ?? `after a ${after}`)].filter(Boolean).join(", ")
    return element("tr", {click: () => this.#goTo(place), "data-start": place.start, "data-focus": `step ${place.start}`},
      element("td", {}, element("span", {class: "link"}, duration), element("div", {class: "faint"}, `at ${start}`)),
      element("td", {class: "name"},
        element("div", {title: name}, element("b", {class: "text"}, name)),
        element("div", {title: words}, element("span", {class: "text"}, words))))
  }

  show(answer, {options}) {
    if (options.call !== this.options.call) return
    if (answer.working) return this.refresh()
    if (answer.empty) return this.fill(empty(answer.empty))
    const {summary, basis, rows, unexplained, assumptions, steps, step_count: count} = answer
    const groups = groupsOf(options.faster, basis)
    this.fill(
      ...notes(answer.notes),
      element("h3", {}, summary),
      rows.length ? table(groups, [rows.map((row) => this.#gain(row, groups))]) : empty("No function has 1% of this path."),
      element("p", {class: "caption"}, unexplained),
      element("p", {class: "caption"}, assumptions),
      element("h3", {}, steps.length < count ? `The ${steps.length} longest of its ${grouped(count)} steps` : "Its steps",
        element("span", {class: "faint"}, "click one to go to it")),
      element("table", {class: "losses", "data-list": "longest"}, element("tbody", {}, ...steps.map((step) => this.#step(step)))))
  }
}
