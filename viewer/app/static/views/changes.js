// The comparison of panels/changes.py: totals, a differential flame graph and the table of changes.

import {counted, element} from "../dom.js"
import {ChangeFlame} from "./change_flame.js"
import {recursionFold} from "./folds.js"
import {GROUPINGS, View, empty, grouped, metricLabel, notes, switcher} from "./parts.js"

const trend = (change) => change > 0 ? "rose" : change < 0 ? "fell" : null
const OPEN_WARNINGS = 2  // More than these would push the figures off the screen.

export default class Changes extends View {
  #warningsOpen = null

  constructor(container, state, refresh) {
    super(container, state, refresh)
    this.flame = new ChangeFlame(this)
    this.recursion = recursionFold(this, "changes", false, () => delete this.options.focus)
    this.filter = this.nameFilter()
    state.on(["metric"], () => delete this.options.focus)
  }

  #totals({metric, base, new: fresh, change, relative, text, verdict, noise}) {
    const side = ({name, text, value}) => element("span", {},
      element("span", {class: "faint"}, `${name} `), element("b", {"data-value": value}, text))
    return [
      element("div", {class: "totals"}, metricLabel(metric), side(base), "→", side(fresh),
        element("b", {class: trend(change), "data-value": change}, relative ? `${text} (${relative})` : text),
        element("span", {class: "verdict"}, verdict)),
      element("p", {class: "noise"},
        ...noise.split("`").map((part, index) => index % 2 ? element("code", {}, part) : part)),
    ]
  }

  #warnings(texts) {
    const open = this.#warningsOpen ?? texts.length <= OPEN_WARNINGS
    const click = ({target}) => this.#warningsOpen = !target.parentNode.open
    return texts.length > 0 && element("details", {class: "warnings", open: open && ""},
      element("summary", {click}, `${counted(texts.length, "warning")} on this comparison`), ...notes(texts))
  }

  #line(row, columns) {
    const line = this.line(row, [{columns}])
    columns.forEach(({key}, index) => {
      if (key !== "change" && key !== "relative") return
      line.cells[index + 1].className = trend(row.change) ?? ""
      line.cells[index + 1].dataset.significant = row.significant
    })
    return line
  }

  #table(table) {
    const {columns, rows, by, status, statuses, summable, packages} = table
    const choose = (option) => (value) => this.set({[option]: value, limit: undefined})
    const name = {key: "name", title: GROUPINGS[by]}
    const groupings = Object.entries(GROUPINGS).filter(([key]) => packages || key !== "package")
    return [
      element("div", {class: "tools"}, this.filter,
        summable && switcher("by", by, groupings.map(([key, title]) => [key, `${title}s`]), choose("by")),
        switcher("status", status, [
          [null, "All"], ["new", `New (${grouped(statuses.new)})`], ["vanished", `Vanished (${grouped(statuses.vanished)})`],
        ], choose("status"))),
      rows.length
        ? element("table", {},
          element("thead", {}, element("tr", {},
            this.sorter(name, "name", table), ...columns.map((each) => this.sorter(each, null, table)))),
          element("tbody", {}, ...rows.map((row) => this.#line(row, columns))))
        : empty("There are none."),
      this.showMore(table),
    ]
  }

  show({totals, warnings, flame, table}) {
    const {scrollTop} = this.body, typing = document.activeElement === this.filter
    this.fill(...this.#totals(totals), this.#warnings(warnings),
      ...(flame.empty ? [empty(flame.empty)] : this.flame.parts(flame, totals.metric.basis)), ...this.#table(table))
    this.body.scrollTop = scrollTop
    if (typing) this.filter.focus({preventScroll: true})  // Moving it to the new row of tools took the focus.
  }
}
