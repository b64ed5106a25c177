// A bar of the kinds of time for each rank or thread, from panels/breakdown.py.

import {basisBadge, element, swatch} from "../dom.js"
import {FIRST_KIND, TIME_KINDS} from "../kinds.js"
import {View, cell, empty, switcher} from "./parts.js"

const sum = ({times}) => times.reduce((total, {value}) => total + value, 0)
const percent = (share) => `${(100 * share).toFixed(1)}%`

function bar(each, widest, view) {
  const {who, times} = each
  const lines = times.map(({value, text}, kind) => value > 0 && `${TIME_KINDS[kind]}: ${text}`).filter(Boolean)
  return element("div", {title: [who, ...lines].join("\n"), ...view.leadingTo(each.threads)},
    element("span", {class: "who"}, who),
    element("span", {class: "track kinds"}, ...times.map(({value}, kind) =>
      element("i", {style: `width: ${value / widest * 100}%; background: var(--region-${FIRST_KIND + kind})`}))),
    element("span", {title: "The share that is computation"}, percent(times[0].value / sum(each))))
}

const figures = (name, rows) => element("table", {class: "losses", "data-list": name}, element("tbody", {}, ...rows))
const line = (name, remark, share, lead) => element("tr", {},
  element("td", {class: "name"}, element("div", {}, lead, element("span", {class: "text"}, name))),
  element("td", {class: "faint"}, remark),
  cell({value: share, share, text: percent(share)}))

export default class Breakdown extends View {
  show(answer) {
    const {by, ranked, basis, scope, remarks, efficiencies, total, bars} = answer
    this.tools.hidden = !ranked
    this.setTools(switcher("by", by, [["rank", "Ranks"], ["thread", "Threads"]], (by) => this.set({by})))
    if (answer.empty) return this.fill(empty(answer.empty))
    const widest = Math.max(...bars.map(sum))
    this.fill(
      element("h3", {}, "Time by kind", basisBadge(basis), element("span", {class: "faint"}, `over ${scope}`)),
      figures("kinds", total.times.map(({value, text}, kind) =>
        value > 0 && line(TIME_KINDS[kind], text, value / sum(total), swatch(FIRST_KIND + kind))).filter(Boolean)),
      element("h3", {}, `By ${by}`),
      element("div", {class: "shares"}, ...bars.map((each) => bar(each, widest, this))),
      ...remarks.map((text) => element("p", {class: "caption"}, text)),
      efficiencies.length > 0 && element("h3", {}, "Efficiency"),
      figures("efficiencies", efficiencies.map(([name, share, meaning]) =>
        line(name[0].toUpperCase() + name.slice(1), meaning, share))))
  }
}
