// The flat profile, which panels/flat.py sorts and filters.

import {element} from "../dom.js"
import {View, empty, table} from "./parts.js"

const HOTTEST = "Work first, with code that is not logged placed by its samples; then waiting; then the cost of recording"

function save({name, text}) {
  const href = URL.createObjectURL(new Blob(["\ufeff", text], {type: "text/csv"}))  // The mark says UTF-8.
  element("a", {href, download: name}).click()
  setTimeout(() => URL.revokeObjectURL(href), 60_000)
}

export default class Flat extends View {
  constructor(container, state, refresh) {
    super(container, state, refresh)
    const filter = this.nameFilter()
    this.hottest = element("button",
      {title: HOTTEST, click: () => this.set({sort: undefined, ascending: undefined})}, "Hottest first")
    this.tools.append(filter, this.hottest,
      element("button", {title: "Download every function of this range", click: () => this.set({download: true})}, "CSV"))
    // Another metric is chosen to see what costs most of it.
    state.on(["metric"], () => this.options = {filter: filter.value})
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
    const {groups, rows, csv} = answer
    if (csv && this.options.download) {
      delete this.options.download
      save(csv)
    }
    this.hottest.ariaPressed = !this.options.sort
    this.fill(
      rows.length
        ? table(groups, [this.#lines(rows, groups)], (...each) => this.sorter(...each, answer))
        : empty(this.options.filter ? "No function here has this in its name." : undefined),
      this.showMore(answer))
  }
}
