// The flat profile, which panels/flat.py sorts and filters.

import {element} from "../dom.js"
import {GROUPINGS, View, empty, table} from "./parts.js"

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
    const turn = (options) => {
      filter.value = ""
      this.body.scrollTop = 0
      this.set({...options, filter: "", limit: undefined})
    }
    this.open = (by, name) => turn({by: "function", inside: [by, name]})
    this.by = element("select", {
      class: "by", "aria-label": "What a row stands for", hidden: "",
      change: () => turn({by: this.by.value, inside: undefined}),
      keydown: (event) => event.stopPropagation(),
    })
    this.back = element("button", {
      class: "inside", hidden: "", click: () => turn({by: this.options.inside?.[0] ?? this.options.by, inside: undefined}),
    })
    this.tools.append(this.by, this.back, filter, this.hottest,
      element("button", {title: "Download every row of this range", click: () => this.set({download: true})}, "CSV"))
    // Another metric is chosen to see what costs most of it.
    state.on(["metric"], () => this.options = {filter: filter.value, by: this.options.by, inside: this.options.inside})
  }

  #line(row, {groups, by}) {
    const line = this.line(row, groups)
    if (row.opens) line.addEventListener("click", () => this.open(by, row.opens))
    return line
  }

  #showGrouping({by, groupings}, inside) {
    if ([...this.by.options].map(({value}) => value).join() !== groupings.join()) {
      this.by.replaceChildren(...groupings.map((value) => element("option", {value}, `${GROUPINGS[value]}s`)))
    }
    Object.assign(this.by, {value: by, hidden: groupings.length < 2 || Boolean(inside)})
    this.back.hidden = !inside
    if (inside) Object.assign(this.back, {textContent: `← ${inside[1]}`, title: `Back to all ${inside[0]}s`})
  }

  /** Each part after the first begins with its title. */
  #lines(answer) {
    const {rows, groups} = answer
    const colspan = 1 + groups.flatMap(({columns}) => columns).length
    return rows.flatMap((row, index) => [
      ...row.part && row.part !== rows[index - 1]?.part
        ? [element("tr", {class: "section"}, element("td", {class: "name", colspan}, element("b", {}, row.part)))] : [],
      this.#line(row, answer),
    ])
  }

  show(answer, {options: asked}) {
    const {groups, rows, csv} = answer
    if (csv && this.options.download) {
      delete this.options.download
      save(csv)
    }
    this.#showGrouping(answer, asked.inside)
    this.hottest.ariaPressed = !this.options.sort
    this.fill(
      rows.length
        ? table(groups, [this.#lines(answer)], (...each) => this.sorter(...each, answer), answer.by)
        : empty(this.options.filter ? `No ${answer.by} here has this in its name.` : undefined),
      this.showMore(answer))
  }
}
