// Takes the window somewhere else in a short animation, so that the eye keeps its bearings.

import {byId} from "./dom.js"

const DURATION = 280  // ms
const calm = matchMedia("(prefers-reduced-motion: reduce)")

export class Flight {
  #frame = null
  #steering = false

  constructor(state) {
    this.state = state
    state.on(["window"], () => {
      if (!this.#steering) this.#stop()  // The user's own movement wins.
    })
  }

  #stop() {
    cancelAnimationFrame(this.#frame)
    delete byId("scroller").dataset.moving
  }

  /** Show [start, end] with `margin` times its length on either side. An instant keeps the present zoom. */
  fit({start, end}, margin) {
    const padding = end > start ? (end - start) * margin : Math.min(this.state.span, this.state.duration / 10) / 2
    this.to(Math.max(start - padding, 0), Math.min(end + padding, this.state.duration))
  }

  to(start, end) {
    const {state} = this
    this.#stop()
    if (calm.matches) return state.show(start, end)
    const from = {middle: (state.start + state.end) / 2, span: state.span}
    const span = Math.max(end - start, 1), distance = (start + end) / 2 - from.middle
    const ratio = span / from.span
    // A far place is reached by zooming out on the way, until both ends would be in sight.
    const rise = Math.log(Math.max(Math.abs(distance) / Math.max(span, from.span), 1))
    const began = performance.now()
    const step = () => {
      const share = Math.min((performance.now() - began) / DURATION, 1)
      const eased = share * share * (3 - 2 * share)
      // While the span shrinks by a steady factor, this keeps the target from leaving the screen.
      const gone = Math.abs(ratio - 1) < 0.01 ? eased : (ratio ** eased - 1) / (ratio - 1)
      const middle = from.middle + distance * gone
      const half = from.span * ratio ** eased * Math.exp(rise * Math.sin(Math.PI * eased)) / 2
      this.#steering = true
      if (share < 1) state.show(middle - half, middle + half)
      else state.show(start, end)
      this.#steering = false
      if (share < 1) this.#frame = requestAnimationFrame(step)
      else this.#stop()
    }
    byId("scroller").dataset.moving = ""
    this.#frame = requestAnimationFrame(step)
  }
}
