// The flame graph of panels/flame.py.

import {element} from "../dom.js"
import {FlameGraph} from "./flame_graph.js"
import {recursionFold} from "./folds.js"
import {View, empty, metricLabel, notes} from "./parts.js"

const ALL = {label: "all", hint: "all", colour: 12}

export default class Flame extends View {
  #graph = new FlameGraph(this, "Click a box to focus on it, or one above to go back.")

  constructor(container, state, refresh) {
    super(container, state, refresh)
    container.append(this.#graph.reading)
    this.recursion = recursionFold(this, "flame", false, () => this.options = {})
    state.on(["metric"], () => this.options = {})
  }

  show(answer) {
    const {heading, boxes, functions} = answer
    this.setTools(metricLabel(heading), element("span", {class: "faint"}, heading.hint), this.recursion.button)
    const graph = this.#graph.draw(answer, heading.basis, ({region, text, hint, value, nested}) => {
      const {label, hint: name, colour} = functions[region] ?? ALL
      const style = `--hue: var(--region-${+colour})`
      const lines = [`${text} · ${hint}`, ...nested ? [nested.join(" ")] : []]
      return {label: nested ? `${label} ${nested[0]}` : label, name: name.split("\n")[0], lines, style, "data-value": value}
    })
    this.fill(...notes(answer.notes), boxes[0].value ? graph : empty())
  }
}
