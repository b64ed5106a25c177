// The switches that fold frames into their callers. The address keeps each one that is not as usual.

import {element} from "../dom.js"

class Fold {
  /** `onChange` is called after a click, and when the address has changed it. */
  constructor(state, field, usual, text, title, onChange) {
    const show = (on) => this.on = this.button.ariaPressed = on
    const turn = (on) => {
      if (on === this.on) return
      show(on)
      state.changed(field)
      onChange()
    }
    this.button = element("button", {class: "fold", title, "data-focus": field, click: () => turn(!this.on)}, text)
    state.remember(field, {
      write: () => this.on === usual ? null : String(+this.on),
      read: (given) => (this.on === undefined ? show : turn)(given === "0" || given === "1" ? given === "1" : usual),
    })
  }
}

export const kernelFold = (state, onChange) => new Fold(state, "fold-kernel", false, "Fold kernel",
  "Count the kernel's samples to the function that entered it", onChange)

/** Each view has its own, which is named after it in the address. */
export const recursionFold = (view, name, usual, onChange) => new Fold(view.state, `fold-${name}`, usual, "Fold recursion",
  "Leave a function's inner calls out of the paths. Every function keeps its cost.", () => {
    onChange()
    if (!view.container.hidden) view.refresh()
  })
