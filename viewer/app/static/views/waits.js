// The time lost in waiting and the longest waits, from panels/parallel.py.

import {basisBadge, element} from "../dom.js"
import {nameElement} from "../names.js"
import {View, cell, empty, grouped, notes} from "./parts.js"

const KINDS = {
  lock: "Lock", "late-sender": "Late sender", "late-receiver": "Late receiver", collective: "Barrier or collective",
  io: "I/O", condition: "Condition", sleep: "Sleep",
}

const heading = (text, basis, remark) =>
  element("h3", {}, text, basis && basisBadge(basis), element("span", {class: "faint"}, remark))

function sum({kind, name, waits, bytes, lost}, attributes = {}) {
  const remark = [name && KINDS[kind], bytes].filter(Boolean).join(", ")
  return element("tr", attributes,
    element("td", {class: "name", title: name},
      element("div", {}, nameElement(name ?? KINDS[kind]), element("span", {class: "faint"}, remark))),
    element("td", {class: "faint"}, `${grouped(waits)}×`),
    cell(lost))
}

const other = ({name, of, time}) => element("tr", {},
  element("td", {class: "name"}, element("div", {}, element("span", {class: "text"}, name))),
  element("td", {class: "faint"}, `of ${of}`), cell(time))

const sums = (name, rows) => element("table", {class: "losses", "data-list": name}, element("tbody", {}, ...rows))

export default class Waits extends View {
  #line({place, lost, start, thread, where, whom, doing, path}) {
    const click = () => {
      const margin = (place.end - place.start) / 4
      if ("depth" in place) this.state.reveal(place)
      else this.state.visit({thread: place.thread, start: place.start - margin, end: place.end + margin})
    }
    const cause = whom && element("div", {title: path},
      element("span", {class: "text"}, "for ", element("b", {}, whom), doing && ": ", doing && element("b", {}, doing)))
    return element("tr", {click, "data-start": place.start},
      element("td", {},
        element("button", {class: "link", "data-focus": `${place.thread} ${place.start}`}, lost),
        element("div", {class: "faint"}, `at ${start}`)),
      element("td", {class: "name"},
        element("div", {title: where}, element("span", {class: "text"}, `${thread} in ${where}`)), cause))
  }

  show(answer) {
    const {basis, listed, kinds, places, causes, unexplained, longest} = answer
    this.tools.hidden = !this.options.kind
    this.setTools(element("button", {click: () => this.set({kind: null})}, "Show all kinds"))
    if (answer.empty) return this.fill(...notes(answer.notes), empty(answer.empty))
    const kind = (loss) => sum(loss, {
      class: !listed.includes(loss.kind) && "unlisted", "data-kind": loss.kind,
      click: () => this.set({kind: this.options.kind === loss.kind ? null : loss.kind}),
    })
    const section = (name, rows, ...words) => rows.length ? [heading(...words), sums(name, rows)] : []
    this.fill(
      ...notes(answer.notes),
      ...section("kinds", kinds.map(kind), "Time lost", basis, "click a kind to list it alone"),
      ...section("causes", causes.map((loss) => sum(loss)), "For whom"),
      ...section("places", places.map((loss) => sum(loss)), "Where"),
      ...section("unexplained", unexplained.map(other), "MPI time that no wait explains"),
      ...section("longest", longest.map((wait) => this.#line(wait)), "Longest waits", null, "click one to go to it"))
  }
}
