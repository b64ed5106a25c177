// Once the window has come to rest, lanes take the height that they need in it.

import {byId, pressed} from "./dom.js"

const REST = 200  // ms
const MEASURED = 48  // Lanes at a time, around those on screen.

export function fitLanes(state, timeline, openChannel) {
  const {layout, scroller} = timeline, gutter = byId("gutter")
  const measured = new Set()  // The threads whose extents are of the present window.
  let timer = null

  const settled = () => gutter.ariaBusy = timer !== null || channel.busy
  const channel = openChannel("levels", ({levels}, {threads, start, end}) => {
    if (timer === null && start === Math.floor(state.start) && end === Math.ceil(state.end)) {
      // While a recording is followed, lanes only grow, or they would twitch each second.
      threads.forEach((thread, index) => {
        measured.add(thread)
        if (!state.trailing || levels[index][1] >= (layout.extents.get(thread)?.[1] ?? 0)) layout.extents.set(thread, levels[index])
      })
      timeline.refit()
      ask()
    }
    settled()
  })

  const ask = () => {
    const {scrollTop} = scroller
    const near = layout.between(scrollTop - timeline.height / 2, Infinity).filter(({kind}) => kind === "flame")
    const wanted = (row) => !measured.has(row.thread)
    if (!near.some((row) => wanted(row) && row.top < scrollTop + 1.5 * timeline.height)) return
    const threads = near.slice(0, MEASURED).filter(wanted).map(({thread}) => thread)
    if (threads.length) channel.ask({threads, start: Math.floor(state.start), end: Math.ceil(state.end), metric: state.metric})
  }
  const fit = () => {
    if (pressed) return later()
    timer = null
    layout.window = {start: state.start, end: state.end}
    timeline.refit()
    ask()
    settled()
  }
  const later = () => {
    clearTimeout(timer)
    timer = setTimeout(fit, REST)
    settled()
  }
  state.on(["window", "metric", "edition"], () => {
    measured.clear()
    later()
  })
  timeline.onArranged = () => timer === null && (ask(), settled())
  scroller.addEventListener("scroll", later)
  addEventListener("resize", later)
  fit()
}
