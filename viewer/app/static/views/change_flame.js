// The differential flame graph of panels/change_flame.py.

import {element} from "../dom.js"
import {FlameGraph} from "./flame_graph.js"
import {notes, switcher} from "./parts.js"

const HINT = "Colour is the change of a path's inclusive cost, significant or not. Click a box to focus on it."

const signed = (step) => step > 0 ? `+${step}` : String(step)
const arrow = (step) => step > 0 ? "▲ " : step < 0 ? "▼ " : ""
const look = ({step, name, label, base, new: fresh, lines}) => ({
  label: arrow(step) + label, name, lines,
  "data-step": signed(step), "data-name": label, "data-base": base, "data-new": fresh,
})

export class ChangeFlame extends FlameGraph {
  constructor(view) {
    super(view, HINT)
  }

  parts(answer, basis) {
    const {widths, legend, vanished} = answer
    return [
      element("div", {class: "tools"}, element("span", {class: "faint"}, "Widths"),
        switcher("widths", widths, [["new", "New"], ["base", vanished ? `Base (${vanished} vanished)` : "Base"]],
          (side) => this.view.set({widths: side})),
        this.view.recursion.button,
        element("div", {class: "steps", role: "img", "aria-label": "Orange is more than in the base, and blue is less"},
          ...legend.map(([step, text]) => element("span", {"data-step": signed(step)}, arrow(step) + text)))),
      ...notes(answer.notes),
      element("div", {class: "graph"}, this.draw(answer, basis, look)),
      this.reading,
    ]
  }
}
