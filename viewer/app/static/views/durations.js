// The histogram and slowest calls of panels/durations.py.

import {basisBadge, counted, element, unfinishedRemark} from "../dom.js"
import {nameElement} from "../names.js"
import {formatTime} from "../time.js"
import {FunctionView} from "./parts.js"

function histogram({bins, percentiles, basis}) {
  const log = (time) => Math.log(Math.max(time, 0.5))
  const low = bins[0].from, high = bins.at(-1).until
  const across = (time) => (log(time) - log(low)) / (log(high) - log(low)) * 100
  const tallest = Math.log1p(Math.max(...bins.map(({calls}) => calls)))
  const bars = bins.map(({from, until, calls}) => element("div", {
    class: "bin", "data-calls": calls, style: `left: ${across(from)}%; right: ${100 - across(until)}%`,
    title: `${basis === "exact" ? "" : "About "}${counted(calls, "call")} of ${formatTime(from)} – ${formatTime(until)}`,
  }, element("i", {style: `height: ${Math.log1p(calls) / tallest * 100}%`})))

  let taken = -Infinity
  const marks = percentiles.slice(0, -1).map(({name, value}) => {
    const left = across(value), fits = left - taken > 7
    if (fits) taken = left
    return element("span", {class: "rank", style: `left: ${left}%`}, fits && element("span", {}, name))
  })
  const decades = Math.log10(high / Math.max(low, 1))
  const steps = decades > 2.5 ? [1] : decades > 0.8 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7]
  const ticks = []
  for (let power = 1; power <= high; power *= decades > 7 ? 100 : 10) {
    for (const time of steps.map((step) => step * power)) {
      if (!Number.isInteger(time) || time < low || time > high) continue
      ticks.push(element("span", {class: "tick", style: `left: ${across(time)}%`},
        formatTime(time, time % power ? power / 10 : power)))
    }
  }
  return element("div", {class: "histogram", role: "img", "aria-label": "Calls by duration"}, ...bars, ...marks, ...ticks)
}

function states({states, duration}) {
  if (!states.length) return element("td", {class: "left unknown", title: "The trace has no thread states here"}, "–")
  const most = states.reduce((a, b) => b.value > a.value ? b : a)
  const share = ({value}) => value / Math.max(duration.value, 1) * 100
  return element("td", {class: "left", title: states.map(({name, text}) => `${name} ${text}`).join("\n")},
    element("span", {class: "states"},
      ...states.map((each) => element("i", {class: each.name, style: `width: ${share(each)}%`}))),
    `${most.name} ${Math.round(share(most))}%`)
}

export default class Durations extends FunctionView {
  #line(call) {
    const {place, duration, start, thread, culprit, unfinished} = call
    const click = () => {
      this.choose(place.region)
      this.state.reveal(place)
    }
    const descend = (event) => {
      if (culprit.region === null) return
      event.stopPropagation()
      this.choose(culprit.region)
    }
    return element("tr", {click, "data-start": start.value, "data-duration": duration.value},
      element("td", {title: unfinished && unfinishedRemark()},
        element("button", {class: "link", "data-focus": `${place.thread} ${place.start}`},
          (unfinished ? "≥ " : "") + duration.text)),
      element("td", {title: `On ${thread}`}, start.text),
      element("td", {class: "left thread", title: thread}, thread),
      states(call),
      element("td", {class: "name", title: `${culprit.name ?? "The function itself"}\n${culprit.text}`},
        element("div", {},
          nameElement(culprit.label, {"data-region": culprit.region, click: descend}),
          element("span", {class: "faint"}, culprit.text))))
  }

  contents(answer) {
    const {count, basis, percentiles, bins, slowest} = answer
    const figure = (name, text, value) =>
      element("div", {"data-figure": name, "data-value": value}, element("span", {}, name), element("b", {}, text))
    const heading = (text, basis, remark) =>
      element("h3", {}, text, basisBadge(basis), element("span", {class: "faint"}, remark))
    return [
      heading("Calls by duration", basis, "both scales are logarithmic"),
      element("div", {class: "figures"},
        figure("calls", count.toLocaleString("en-US"), count),
        ...percentiles.map(({name, text, value}) =>
          figure(name, (basis === "exact" || name === "max" ? "" : "≈") + text, value))),
      bins.length > 0 && histogram(answer),
      heading("Slowest calls", "exact", "click one to go to it"),
      element("table", {class: "slowest"},
        element("thead", {}, element("tr", {},
          element("th", {}, "Duration"), element("th", {}, "Start"), element("th", {class: "left thread"}, "Thread"),
          element("th", {class: "left"}, "State"), element("th", {class: "name"}, "Most time in"))),
        element("tbody", {}, ...slowest.map((call) => this.#line(call)))),
    ]
  }
}
