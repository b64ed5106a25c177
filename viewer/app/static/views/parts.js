// What the views are made of. panels/figures.py shapes the functions, headings and cells that these take.

import {basisBadge, element, grouped, swatch} from "../dom.js"
import {keepingFocus, rove} from "../focus.js"
import {nameElement} from "../names.js"

export {grouped}
export const GROUPINGS = {function: "Function", module: "Module", package: "Package"}
export const empty = (text = "Nothing was recorded here.") => element("p", {class: "empty"}, text)
export const notes = (texts = []) => texts.map((text) => element("p", {class: "note"}, text))
export const metricLabel = ({title, basis, hint}) =>
  element("span", {class: "metric", title: hint}, title, basisBadge(basis))

/** Buttons of which one is pressed. `choices` are [value, title]. */
export const switcher = (name, chosen, choices, choose) => element("div", {class: "switch"},
  ...choices.map(([value, title]) => element("button",
    {"aria-pressed": String(value === chosen), "data-focus": `${name}.${value}`, click: () => choose(value)}, title)))

/** A panel's tools stay while its body is replaced, so that they keep the focus. */
export class View {
  options = {}
  #roved

  constructor(container, state, refresh) {
    Object.assign(this, {container, state, refresh})
    this.tools = element("div", {class: "tools"})
    this.body = element("div", {class: "body"})
    container.append(this.tools, this.body)
    this.#roved = rove(this.body)
    state.on(["highlight"], () => this.#mark())
  }

  set(options) {
    Object.assign(this.options, options)
    this.refresh()
  }

  /** `moved(region)` is its index in a new edition of the trace, or null. */
  renumber(moved) {
    if ("region" in this.options) this.options.region = this.state.highlight
    if (this.options.focus) this.options.focus = this.options.focus.map(moved).filter((region) => region !== null)
  }

  fill(...children) {
    keepingFocus(this.body, () => this.body.replaceChildren(...children.filter(Boolean)))
    this.#roved()
    this.#mark()
  }

  setTools(...children) {
    keepingFocus(this.tools, () => this.tools.replaceChildren(...children))
  }

  /** The attributes of a bar that leads to its threads: their lanes, and their profile. */
  leadingTo(threads) {
    const click = () => {
      this.state.set("threads", new Set(threads))
      this.state.visit({thread: threads[0], profiling: true})
    }
    return threads.length > 0 && {click, "data-focus": `threads ${threads[0]}`}
  }

  #mark() {
    for (const each of this.body.querySelectorAll("[data-region]")) {
      each.ariaSelected = Number(each.dataset.region) === this.state.highlight
    }
  }

  choose(region) {
    this.state.set("highlight", this.state.highlight === region ? null : region)
  }

  /** An input that sets the option `filter`. */
  nameFilter() {
    return element("input", {
      type: "search", placeholder: "Filter by name", "aria-label": "Filter by name", spellcheck: "false",
      input: ({target}) => this.set({filter: target.value, limit: undefined}),
      keydown: (event) => event.stopPropagation(),
    })
  }

  /** A column's heading, which sets the options `sort` and `ascending`. */
  sorter({key, title, hint}, style, {sort, ascending}) {
    const click = () => this.set({sort: key, ascending: sort === key ? !ascending : key === "name"})
    return element("th",
      {class: style, "data-key": key, "aria-sort": sort === key && (ascending ? "ascending" : "descending")},
      element("button", {title: hint, click, "data-focus": key}, title))
  }

  /** A button that raises the option `limit`, unless all rows are shown. */
  showMore({rows, count}) {
    return rows.length < count && element("button", {class: "more", click: () => this.set({limit: rows.length * 3})},
      `Show more (${grouped(rows.length)} of ${grouped(count)})`)
  }

  /** A function's row. `lead` goes before its name. */
  line({region, key, label, colour, hint, tag, nested, within, cells}, groups, ...lead) {
    const firsts = groups.flatMap(({columns}) => columns.map((_, index) => index === 0))
    return element("tr", {"data-region": region, "data-focus": `row ${key ?? region}`, click: () => region !== null && this.choose(region)},
      element("td", {class: "name", title: hint},
        element("div", {}, ...lead, swatch(colour), nameElement(label),
          tag && basisBadge(...tag), nested && basisBadge(...nested),
          within && element("span", {class: "within"}, within))),
      ...cells.map((each, index) => cell(each, firsts[index])))
  }
}

/** A panel about the highlighted function. With none, its query picks one. */
export class FunctionView extends View {
  #listed = null
  kept = {}  // The options that outlast a change of function.

  constructor(container, state, refresh) {
    super(container, state, refresh)
    this.chooser = element("select", {
      "aria-label": "Function",
      change: () => state.set("highlight", Number(this.chooser.value)),
      keydown: (event) => event.stopPropagation(),
    })
    this.tools.hidden = true
    this.mark = element("span", {class: "mark"})
    this.aside = element("span", {class: "mark"})
    this.tools.append(this.mark, this.chooser, this.aside)
    this.options.region = state.highlight
    state.on(["highlight"], () => {
      this.options = {...this.kept, region: state.highlight}
      this.body.scrollTop = 0
      if (!container.hidden) refresh()
    })
  }

  choose(region) {
    this.state.set("highlight", region)
  }

  /** A subclass gives the body's `contents(answer)`, and may put something in `aside`. */
  show(answer) {
    const {subject, choices} = answer
    this.tools.hidden = !subject
    this.aside.replaceChildren()
    if (subject) {
      if (this.#listed !== JSON.stringify(choices)) {
        this.chooser.replaceChildren(...choices.map(([value, label]) => element("option", {value}, label)))
      }
      this.#listed = JSON.stringify(choices)
      Object.assign(this.chooser, {value: subject.region, title: subject.hint})
      this.mark.replaceChildren(swatch(subject.colour))
    }
    this.fill(...notes(answer.notes), ...(answer.empty ? [empty(answer.empty)] : this.contents(answer)))
  }
}

export function cell(figure, first) {
  return element("td", {
    class: [first && "first", figure === null && "unknown"].filter(Boolean).join(" "),
    style: figure?.share ? `--share: ${Math.min(figure.share, 1) * 100}%` : null,
    title: figure?.hint,
    "data-value": figure?.value,
  }, figure?.text ?? "–")
}

const plainHeading = ({key, title, hint}, style) =>
  element("th", {class: style, "data-key": key}, element("span", {title: hint}, title))

export function table(groups, bodies, heading = plainHeading, by = "function") {
  return element("table", {},
    element("thead", {},
      element("tr", {}, element("th"), ...groups.map(({title, basis, hint, columns}) =>
        element("th", {class: "group first", colspan: columns.length, title: hint}, title, basisBadge(basis)))),
      element("tr", {},
        heading({key: "name", title: GROUPINGS[by]}, "name"),
        ...groups.flatMap(({columns}) => columns.map((column, index) => heading(column, index === 0 && "first"))))),
    ...bodies.map((rows) => element("tbody", {}, ...rows)))
}
