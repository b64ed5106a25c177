// The flat profile, which panels/flat.py sorts and filters.

import {element} from "../dom.js"
import {View, empty, grouped, table} from "./parts.js"

const HOTTEST = "Work first, with code that is not logged placed by its samples; then waiting; then the cost of recording"

function save({name, text}) {
  const href = URL.createObjectURL(new Blob(["\ufeff", text], {type: "text/csv"}))  // The mark says UTF-8.
  element("a", {href, download: name}).click()
  setTimeout(() => URL.revokeObjectURL(href), 60_000)
}

export default class Flat extends View {
  constructor(container, state, refresh) {
    super(container, state, refresh)
    const filter = element("input", {
      type: "search", placeholder: "Filter by name", "aria-label": "Filter by name", spellcheck: "false",
      input: () => this.set({filter: filter.value, limit: undefined}),
      keydown: (event) => event.stopPropagation(),
    })
    this.hottest = element("button",
      {title: HOTTEST, click: () => this.set({sort: undefined, ascending: undefined})}, "Hottest first")
    this.tools.append(filter, this.hottest,
      element("button", {title: "Download every function of this range", click: () => this.set({download: true})}, "CSV"))
    // Another metric is chosen to see what costs most of it.
    state.on(["metric"], () => this.options = {filter: filter.value})
  }

  #heading({key, title, hint}, style, answer) {
    const sorted = answer.sort === key
    const click = () => this.set({sort: key, ascending: sorted ? !answer.ascending : key === "name"})
    return element("th",
      {class: style, "data-key": key, "aria-sort": sorted && (answer.ascending ? "ascending" : "descending")},
      element("button", {title: hint, click, "data-focus": key}, title))
  }

  /** Each part after the first begins with its title. */
  #lines(rows, groups) {
    const colspan = 1 + groups.flatMap(({columns}) => columns).length
    return rows.flatMap((row, index) => [
      ...row.part && row.part !== rows[index - 1]?.part
        ? [element("tr", {class: "section"}, element("td", {class: "name", colspan}, element("b", {}, row.part)))] : [],
      this.line(row, groups),
    ])
  }

  show(answer) {
    const {groups, rows, count, csv} = answer
    if (csv && this.options.download) {
      delete this.options.download
      save(csv)
    }
    this.hottest.ariaPressed = !this.options.sort
    this.fill(
      rows.length
        ? table(groups, [this.#lines(rows, groups)], (...each) => this.#heading(...each, answer))
        : empty(this.options.filter ? "No function here has this in its name." : undefined),
      rows.length < count && element("button", {class: "more", click: () => this.set({limit: rows.length * 3})},
        `Show more (${grouped(rows.length)} of ${grouped(count)})`))
  }
}
