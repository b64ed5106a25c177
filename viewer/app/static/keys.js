// Selecting slices, ranges and threads with the keyboard, while the timeline has the focus.

import {sliceOf} from "./gestures.js"

const STEP = 1 / 20  // Of the window, by which a range grows.

export function listenToSelectionKeys(state, timeline) {
  const {layout, scroller} = timeline
  const slices = (row) => (timeline.drawingOf(row) ? row.painter.slices?.(timeline.drawingOf(row)) ?? [] : [])
    .map((target) => sliceOf({row, target}))
  const visible = ({start, end}) => end > state.start && start < state.end
  const overlap = (one, other) => Math.min(one.end, other.end, state.end) - Math.max(one.start, other.start, state.start)
  const most = (some, size) => some.reduce((best, each) => best === undefined || size(each) > size(best) ? each : best, undefined)
  const select = (call) => {
    if (call === undefined) return
    if (!visible(call)) state.pan(((call.start + call.end) / 2 - state.start) / state.span - 0.5)
    state.set("call", call)
  }
  const rowsFrom = (top) => layout.between(top, top + timeline.height).filter(({kind}) => kind === "flame")

  const along = (sign) => {
    const {call} = state, row = call && layout.standIn(call.thread)
    if (!row || !visible(call)) {
      const first = rowsFrom(scroller.scrollTop).map((each) => slices(each).filter(visible)).find((some) => some.length)
      return select(most(first ?? [], (each) => -each.depth * state.span - sign * Math.max(each.start, state.start) / 2))
    }
    const beyond = (each) => sign * (each.start + each.end) / 2 > sign * (sign > 0 ? call.end : call.start)
    const next = most(slices(row).filter((each) => each.depth === call.depth && beyond(each)), (each) => -sign * each.start)
    if (next === undefined) state.pan(sign / 2)
    select(next)
  }

  const across = (sign) => {
    const {call} = state, row = layout.standIn(call.thread)
    const near = (some) => most(some, (each) => overlap(each, call))
    const within = row && near(slices(row).filter((each) => each.depth === call.depth + sign && overlap(each, call) > 0))
    if (within || !row) return select(within)
    const others = sign > 0 ? rowsFrom(row.top + row.height) : rowsFrom(row.top - timeline.height).toReversed()
    const found = others.filter((each) => each !== row).map((each) => slices(each).filter(visible)).find((some) => some.length)
    if (found === undefined) return scroller.scrollBy(0, sign * timeline.height / 2)
    const top = Math.min(...found.map(({depth}) => depth))
    select(near(found.filter(({depth}) => depth === top)))
  }

  const setRange = (...times) => {
    const [start, end] = times.map((time) => Math.round(Math.min(Math.max(time, 0), state.duration))).sort((a, b) => a - b)
    state.set("selection", start < end ? {start, end} : null)
  }
  /** The end moves; or with `first`, the start. A new range begins in the middle of the window. */
  const stretch = (sign, first) => {
    const middle = state.start + state.span / 2, {start, end} = state.selection ?? {start: middle, end: middle}
    setRange(start + first * sign * STEP * state.span, end + !first * sign * STEP * state.span)
  }

  scroller.addEventListener("keydown", (event) => {
    if (event.target !== scroller || event.altKey || event.metaKey) return
    const {key, shiftKey, ctrlKey} = event, {call} = state
    const sideways = {ArrowLeft: -1, ArrowRight: 1}[key], upright = {ArrowUp: -1, ArrowDown: 1}[key]
    if (sideways && shiftKey) stretch(sideways, ctrlKey)
    else if (ctrlKey) return
    else if (sideways) along(sideways)
    else if (upright && call !== null) across(upright)
    else if (key.toLowerCase() === "m") setRange((call ?? state).start, (call ?? state).end)
    else if (key.toLowerCase() === "t" && call !== null) state.chooseThread(call.thread, shiftKey)
    else return
    event.preventDefault()
  })
}
