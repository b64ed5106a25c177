// The boxes of flame_layout.py, with the roots at the top as in the timeline.

import {element} from "../dom.js"
import {nameElement} from "../names.js"

const LEVEL = 19  // px
const LABELLED = 26  // The narrowest box that gets a name.

export class FlameGraph {
  /** Says what is under the pointer, or else the hint. */
  reading = element("div", {class: "reading"})

  constructor(view, hint) {
    Object.assign(this, {view, hint})
    this.reading.append(hint)
  }

  #focus(boxes, index) {
    const path = []
    for (let at = index; at > 0; at = boxes[at].parent) path.unshift(boxes[at].key)
    this.view.state.set("highlight", boxes[index].region)
    this.view.set({focus: path})
  }

  /** `look(box)` gives its `label`, its `name` and `lines` for the reading, and any `style` and attributes. */
  draw({boxes, focused}, basis, look) {
    const {reading, hint} = this, pixels = this.view.body.clientWidth
    reading.replaceChildren(hint)
    const levels = 1 + Math.max(...boxes.map(({depth}) => depth))
    return element("div", {class: `flame ${basis}`, style: `height: ${levels * LEVEL}px`}, ...boxes.map((box, index) => {
      const {label, name, lines, style = "", ...attributes} = look(box)
      const read = () => reading.replaceChildren(element("b", {}, name), ...lines.map((line) => element("span", {}, line)))
      return element("div", {
        ...attributes, "data-focus": `box ${box.depth} ${box.key}`, class: index < focused ? "box above" : "box", "data-region": box.region,
        style: `left: ${box.left * 100}%; width: ${box.width * 100}%; top: ${box.depth * LEVEL}px; ${style}`,
        click: () => this.#focus(boxes, index),
        pointerenter: read, focus: read, pointerleave: () => reading.replaceChildren(hint),
      }, box.width * pixels > LABELLED ? nameElement(label) : element("span"))
    }))
  }
}
