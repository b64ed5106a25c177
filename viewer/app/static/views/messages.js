// The matrix of panels/parallel.py as a heat map. Senders are its rows.

import {basisBadge, counted, element} from "../dom.js"
import {View, cell, empty, grouped, notes} from "./parts.js"

const WRITTEN = 8  // Up to so many ranks, a cell has space for its figure.
const TICKS = 16

function heatMap({labels, cells, by}, measure) {
  const amount = ([, , messages, bytes]) => measure === "bytes" ? bytes : messages
  const text = ([, , messages, , size]) => measure === "bytes" ? size : grouped(messages)
  const most = cells.reduce((a, b) => amount(b) > amount(a) ? b : a)
  const step = Math.ceil(labels.length / TICKS)
  const ticks = labels.flatMap((label, index) => index % step ? [] : [
    element("span", {class: "across", style: `grid-area: 1 / ${index + 2}`}, label.split("-")[0]),
    element("span", {class: "down", style: `grid-area: ${index + 2} / 1`}, label.split("-")[0]),
  ])
  const squares = cells.map((each) => {
    const [sender, receiver, messages, bytes, size] = each
    return element("i", {
      style: `grid-area: ${sender + 2} / ${receiver + 2}; --heat: ${amount(each) / (amount(most) || 1)}`,
      title: `From ${by} ${labels[sender]} to ${labels[receiver]}\n${size} in ${counted(messages, "message")}`,
      "data-cell": `${sender} ${receiver}`, "data-bytes": bytes,
    }, labels.length <= WRITTEN && text(each))
  })
  return [
    element("div", {class: "matrix", style: `--side: ${labels.length}`, role: "img", "aria-label": `${measure} by ${by}`},
      element("div", {class: "ground"}), ...ticks, ...squares),
    element("p", {class: "caption"},
      `Rows send and columns receive, by ${by}. 0`, element("i", {class: "ramp"}), text(most)),
  ]
}

export default class Messages extends View {
  #measure = "bytes"

  constructor(container, state, refresh) {
    super(container, state, refresh)
    this.buttons = [["bytes", "Bytes"], ["messages", "Count"]].map(([measure, title]) =>
      element("button", {"data-measure": measure, click: () => {
        this.#measure = measure
        refresh()
      }}, title))
    this.total = element("span", {class: "metric"})
    this.tools.append(element("span", {class: "switch"}, ...this.buttons), this.total)
  }

  show(answer) {
    for (const button of this.buttons) button.ariaPressed = button.dataset.measure === this.#measure
    this.total.replaceChildren()
    if (answer.empty) return this.fill(...notes(answer.notes), empty(answer.empty))
    const {basis, by, messages, bytes, pairs} = answer
    this.total.append(`${bytes} in ${counted(messages, "message")}`, basisBadge(basis))
    this.fill(
      ...notes(answer.notes),
      ...heatMap(answer, this.#measure),
      element("h3", {}, "Busiest pairs"),
      element("table", {class: "losses"}, element("tbody", {}, ...pairs.map((pair) => element("tr", {},
        element("td", {class: "name"}, `${by} ${pair.sender} → ${pair.receiver}`),
        element("td", {class: "faint"}, counted(pair.messages, "message")),
        cell({value: pair.bytes, text: pair.text, share: pair.bytes / (pairs[0].bytes || 1)}))))))
  }
}
