// The call tree of panels/tree.py. Which rows are open is kept here, for each direction, folding and metric.

import {element} from "../dom.js"
import {recursionFold} from "./folds.js"
import {View, empty, grouped, notes, table} from "./parts.js"

const INDENT = 10  // px
const DEEPEST = 14  // Levels that are indented in full. Deeper ones get a little, to leave space for names.
const indent = (depth) => element("span",
  {class: "indent", style: `width: min(${Math.min(depth, DEEPEST) * INDENT + Math.max(depth - DEEPEST, 0) * 3}px, 60%)`})

export default class Tree extends View {
  #kept = new Map()

  constructor(container, state, refresh) {
    super(container, state, refresh)
    const direction = (title, hint, inverted) => element("button", {title: hint, click: () => {
      this.#turn(inverted)
      refresh()
    }}, title)
    this.directions = [
      direction("Top-down", "From the roots to what they call", false),
      direction("Bottom-up", "From each function to its callers. A row has the first function's cost by that path.", true),
    ]
    this.recursion = recursionFold(this, "tree", true, () => this.#turn(this.options.inverted))
    this.tools.append(element("div", {class: "switch"}, ...this.directions), this.recursion.button,
      element("button", {
        title: "Close all but the costliest path of this range", click: () => this.set({open: {}, unfold: ""}),
      }, "Hot path"))
    this.#turn(false)
    state.on(["metric"], () => this.#turn(this.options.inverted))
  }

  #turn(inverted) {
    const key = `${inverted} ${this.recursion.on} ${this.state.metric}`
    if (!this.#kept.has(key)) this.#kept.set(key, {inverted, open: {}, unfold: ""})
    this.options = this.#kept.get(key)
    this.directions.forEach((button, index) => button.ariaPressed = Boolean(index) === inverted)
  }

  #toggle({key, open}) {
    const {[key]: _, ...others} = this.options.open
    this.set(open ? {open: others, unfold: null} : {unfold: key})
  }

  #line(row, groups) {
    if (row.more) {
      const click = () => this.set({open: {...this.options.open, [row.key]: row.limit * 4}})
      return element("tr", {class: "rest", click}, element("td", {class: "name", colspan: 1 + groups[0].columns.length},
        element("div", {}, indent(row.depth), element("span", {class: "twist"}), `${grouped(row.more)} more…`)))
    }
    const twist = row.open === undefined ? element("span", {class: "twist"}) : element("button", {
      class: "twist", "aria-expanded": String(row.open), "aria-label": row.open ? "Close" : "Open", "data-focus": row.key,
      click: (event) => {
        event.stopPropagation()
        this.#toggle(row)
      },
    })
    const line = this.line(row, groups, indent(row.depth), twist)
    line.dataset.depth = row.depth
    return line
  }

  show({groups, rows, notes: texts}, {options: asked, metric}) {
    const {open, unfold, inverted} = this.options
    // The hot path is found once. From then on it is open like any other, wherever the window goes.
    if (rows.length && unfold !== null && asked.unfold === unfold && asked.inverted === inverted
        && asked.fold_recursion === this.recursion.on && metric === this.state.metric) {
      const unfolded = Object.fromEntries(rows.filter((row) => row.open).map(({key}) => [key, 0]))
      Object.assign(this.options, {open: {...unfolded, ...open}, unfold: null})
    }
    this.fill(...notes(texts), rows.length ? table(groups, [rows.map((row) => this.#line(row, groups))]) : empty())
  }
}
