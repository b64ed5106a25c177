// The strip that shows the whole trace: a Bokeh plot (document.py), and over it the window, which can be dragged.

import {byId} from "./dom.js"
import {ticks} from "./time.js"

const GRIP = 5  // Pixels on either side of an edge that move that edge.
const NARROW = 24  // A window of fewer pixels is all for moving.
const SLACK = 3  // Pixels that a click may stray.

function listenToDrags(state) {
  const strip = byId("strip"), frame = strip.firstChild
  const timeAt = ({clientX}) => {
    const {left, width} = strip.getBoundingClientRect()
    return Math.min(Math.max((clientX - left) / width, 0), 1) * state.duration
  }
  /** A drag from here draws a window from the time `anchor`, or else moves the window. */
  const anchorAt = (event) => {
    const time = timeAt(event), pixel = state.duration / strip.clientWidth, {start, end, span} = state
    if (span < NARROW * pixel) return Math.abs(time - start - span / 2) <= NARROW * pixel / 2 ? null : time
    if (Math.abs(time - start) <= GRIP * pixel) return end
    if (Math.abs(time - end) <= GRIP * pixel) return start
    return start < time && time < end && span < state.duration ? null : time
  }

  let drag = null
  strip.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return
    drag = {x: event.clientX, anchor: anchorAt(event), offset: timeAt(event) - state.start, moved: false}
    strip.setPointerCapture(event.pointerId)
  })
  strip.addEventListener("pointermove", (event) => {
    const time = timeAt(event)
    if (drag === null) {
      const anchor = anchorAt(event)
      return void (strip.style.cursor = anchor === null ? "grab" : anchor === time ? "crosshair" : "ew-resize")
    }
    if (!(drag.moved ||= Math.abs(event.clientX - drag.x) > SLACK)) return
    if (drag.anchor === null) state.show(time - drag.offset, time - drag.offset + state.span)
    else state.show(Math.min(drag.anchor, time), Math.max(drag.anchor, time))
  })
  strip.addEventListener("pointerup", (event) => {
    if (drag?.moved === false && drag.anchor !== null) state.pan((timeAt(event) - state.start) / state.span - 0.5)
  })
  strip.addEventListener("lostpointercapture", () => drag = null)

  const follow = () => Object.assign(frame.style,
    {left: `${100 * state.start / state.duration}%`, width: `${100 * state.span / state.duration}%`})
  follow()
  state.on(["window", "edition"], follow)
}

export function tieOverview(document, state, openChannel) {
  listenToDrags(state)
  for (const part of byId("overview").children) part.inert = Boolean(part.shadowRoot)  // The plot takes no keys.
  const axis = document.get_model_by_name("overview.axis")
  const label = () => {
    const width = byId("overview").clientWidth
    // A label is centred on its tick, so one near an edge would be cut.
    const margin = state.duration * 28 / width
    const marks = ticks(0, state.duration, width).marks
      .filter(({time}) => time > margin && time < state.duration - margin)
    axis.major_label_overrides = new Map(marks.map(({time, text}) => [time, text]))
    axis.ticker.ticks = marks.map(({time}) => time)
  }
  new ResizeObserver(label).observe(byId("overview"))

  const channel = openChannel("overview", ({activity}, {duration}) => {
    const time = activity.map((_, index) => index / (activity.length - 1) * duration)
    document.get_model_by_name("activity").data = {time, activity}
  })
  channel.ask({duration: state.duration})

  state.on(["edition"], () => {
    const end = state.duration
    const whole = document.get_model_by_name("overview").x_range
    whole.bounds = [0, end]  // First, or the old ones would hold the end back.
    whole.setv({end, reset_end: end})
    label()
    channel.ask({duration: end})
  })
}
