// Going to the peak of a counter or a rate, and marking it there.

import {css} from "./theme.js"

const AROUND = 0.02  // The share of the run that is shown on either side.

/** Gives the function that goes to a row's peak. */
export function offerPeaks(state, timeline, openChannel) {
  const channel = openChannel("peak", ({time}, {id}) => {
    const reach = Math.min(AROUND * state.duration, state.span / 2)
    state.set("peak", time === null ? null : {id, time})
    state.visit({row: id, ...time !== null && {start: time - reach, end: time + reach}})
  })
  timeline.channels.push(channel)
  timeline.overlays.push((context, {x, colours, scrollTop, height}, rows) => {
    const row = rows.find(({id}) => id === state.peak?.id)
    if (!row) return
    const left = Math.round(x(state.peak.time))
    context.fillStyle = css(colours.accent)
    context.fillRect(left, 0, 1, height)
    context.font = `600 11px ${colours.family}`
    context.fillText("peak", left + 5, row.top + row.height - scrollTop - 9)
  })
  state.on(["peak"], () => timeline.repaint())
  return ({id, kind, key}) => {
    channel.ask({id, kind, key})
    timeline.repaint()
  }
}
