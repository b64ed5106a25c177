// One region's bar for each thread or rank, over the regions that panels/parallel.py ranks by imbalance.

import {counted, element, swatch} from "../dom.js"
import {nameElement} from "../names.js"
import {View, empty, metricLabel, notes, table} from "./parts.js"

const COLUMNS = [
  {key: "saving", title: "Saving", hint: "What perfect balance would save: the maximum less the mean"},
  {key: "min", title: "Min"}, {key: "mean", title: "Mean"}, {key: "max", title: "Max"},
]

function chart({bars, subject}, view) {
  const widest = Math.max(...bars.map(({work, waiting}) => work.value + waiting.value)) || 1
  const width = ({value}) => `${value / widest * 100}%`
  return element("div", {class: "shares", style: `--hue: var(--region-${+subject.colour}); --mean: ${width(subject.mean)}`},
    ...bars.map(({who, threads, work, waiting}) =>
      element("div", {
        "data-work": work.value, title: `${who}\nWork: ${work.text}\nWaiting: ${waiting.text}`, ...view.leadingTo(threads),
      },
        element("span", {class: "who"}, who),
        element("span", {class: "track"},
          element("i", {class: "work", style: `width: ${width(work)}`}),
          element("i", {class: "waiting", style: `width: ${width(waiting)}`})),
        element("span", {}, work.text))))
}

export default class Imbalance extends View {
  constructor(container, state, refresh) {
    super(container, state, refresh)
    this.options.region = state.highlight
    state.on(["highlight"], () => {
      this.options.region = state.highlight
      if (!container.hidden) refresh()
    })
    this.buttons = [["rank", "Ranks"], ["thread", "Threads"]].map(([by, title]) =>
      element("button", {"data-by": by, click: () => this.set({by})}, title))
    this.tools.append(element("span", {class: "switch"}, ...this.buttons))
    this.tools.hidden = true
  }

  show(answer) {
    const {by, ranked, metric, subject, bars, rows} = answer
    this.tools.hidden = !ranked
    for (const button of this.buttons) button.ariaPressed = button.dataset.by === by
    if (answer.empty) return this.fill(empty(answer.empty))
    const groups = [{...metric, title: `Work in ${metric.title}`, columns: COLUMNS}]
    const members = counted(subject.members, by)
    this.fill(
      ...notes(answer.notes),
      element("h3", {class: "subject", title: subject.hint},
        swatch(subject.colour), nameElement(subject.label),
        element("span", {class: "faint"}, metricLabel(metric))),
      chart(answer, this),
      element("p", {class: "caption"},
        bars.length < subject.members ? `The ${bars.length / 2} busiest and idlest of ${members}` : members,
        `. Hatching is waiting, and the line is the mean work, ${subject.mean.text}.`),
      table(groups, [rows.map((row) => this.line(row, groups))]))
  }
}
