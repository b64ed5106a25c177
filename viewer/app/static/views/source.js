// The source lines of panels/source.py, or the instructions of panels/assembly.py.

import {element} from "../dom.js"
import {FunctionView, cell, grouped, metricLabel, notes, switcher} from "./parts.js"

const gap = () => element("tr", {class: "gap"}, element("td", {colspan: 4}))
const hottest = (rows) => Math.max(1, ...rows.map((row) => row.cell?.value ?? 0))

function costed({cell: figure, samples, text}, most, place, attributes) {
  return element("tr", {...attributes, style: figure && `--heat: ${figure.value / most}`},
    figure ? cell({...figure, share: 0}) : element("td"),
    element("td", {}, samples === null ? "" : grouped(samples)),
    element("td", {class: "first faint"}, place),
    element("td", {class: "code"}, text ?? ""))
}

function listing({title, counts}, places, rows) {
  return element("table", {class: "listing"},
    element("thead", {}, element("tr", {},
      element("th", {}, title), element("th", {}, counts), element("th", {class: "first"}, places), element("th"))),
    element("tbody", {}, ...rows))
}

function sourceRows({rows, first}) {
  const most = hottest(rows)
  return rows.flatMap((row, index) => [
    row.text !== null && index > 0 && rows[index - 1].line < row.line - 1 && gap(),
    costed(row, most, String(row.line), {"data-line": row.line, class: row.line === first && "opening"}),
  ])
}

function assemblyRows(rows) {
  const most = hottest(rows)
  return rows.flatMap((row, index) => [
    row.gap && gap(),
    row.place && (row.gap || row.place !== rows[index - 1]?.place) && element("tr", {class: "origin"},
      element("td", {colspan: 2}), element("td", {class: "first"}),
      element("td", {class: "code"}, element("span", {class: "faint"}, `${row.place}  `), row.source?.trim() ?? "")),
    costed(row, most, row.address, {"data-address": row.address, class: row.cell?.value === most && "hottest"}),
  ])
}

export default class Source extends FunctionView {
  #scrolledTo = null

  show(answer) {
    super.show(answer)
    const choose = (assembly) => {
      this.kept = {assembly}
      this.set(this.kept)
    }
    const faces = switcher("face", Boolean(this.kept.assembly), [[false, "Lines"], [true, "Assembly"]], choose)
    const focused = this.faces?.contains(document.activeElement)
    this.faces?.remove()
    this.aside.before(this.faces = faces)
    if (focused) faces.querySelector('[aria-pressed="true"]').focus()
    const shown = answer.instructions ? answer.subject.region : null
    if (shown !== this.#scrolledTo) {
      const row = this.body.querySelector(".hottest")
      this.body.scrollTop = 0
      if (row) this.body.scrollTop = row.offsetTop - this.body.clientHeight / 2
    }
    this.#scrolledTo = shown
  }

  contents({heading, files, instructions}) {
    this.aside.replaceChildren(metricLabel(heading))
    if (instructions) return [listing(heading, "Address", assemblyRows(instructions))]
    return files.flatMap((file) => [
      element("h3", {class: "file"}, file.name),
      ...notes(file.notes),
      file.rows.length > 0 && listing(heading, "Line", sourceRows(file)),
    ])
  }
}
