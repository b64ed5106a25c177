// Keeps the view in the address, so that it survives a reload and can be sent to someone.

const PAUSE = 150  // ms. Browsers ration history updates.

const present = () => new URLSearchParams(location.hash.slice(1))

/** The whole numbers in "1,2,3"; none unless each of them is one. Anyone may have typed the text. */
export const numbers = (text) => /^\d{1,16}(,\d{1,16})*$/.test(text ?? "") ? text.split(",").map(Number) : []

export function tieToAddress(state, outline, chooser) {
  const tie = (name, field, write, read) => {
    state.remember(name, {
      write: () => write(state[field]),
      read: (text) => {
        if (text !== write(state[field])) state.set(field, read(text))
      },
    })
    state.on([field], () => state.changed(name))
  }
  const isRegion = (index) => index < outline.regions
  const isThread = (index) => index < outline.threads.length

  const first = state.metric, usual = () => outline.usual_metric || first
  tie("unfold", "unfold", (unfold) => unfold ? "1" : null, (text) => text === "1")
  tie("metric", "metric", (metric) => metric === usual() ? null : metric,
    (text) => chooser.options.some(([name]) => name === text) ? text : usual())
  tie("threads", "threads", (threads) => [...threads].join() || null,
    (text) => new Set(numbers(text).filter(isThread)))
  tie("highlight", "highlight", (region) => region?.toString() ?? null,
    (text) => numbers(text).find(isRegion) ?? null)

  if (outline.has_timeline) {
    const readWindow = () => {
      const fields = present()
      state.show(Number(fields.get("from") ?? 0), Number(fields.get("until") ?? state.duration))
    }
    state.remember("from", {write: () => state.window.start?.toString() ?? null, read: readWindow})
    state.remember("until", {write: () => state.window.end?.toString() ?? null, read: readWindow})
    state.on(["window"], () => state.changed("from"))
    tie("select", "selection", (range) => range && `${range.start},${range.end}`, (text) => {
      const [start, end] = numbers(text).map((time) => Math.min(time, state.duration))
      return start < end ? {start, end} : null
    })
    tie("search", "search", (text) => text || null, (text) => text ?? "")
    const writeCall = (call) => call &&
      [call.thread, call.depth, call.region, call.start, call.end, +Boolean(call.sampled)].map(Math.round).join()
    tie("call", "call", writeCall, (text) => {
      const [thread, depth, region, start, end, sampled] = numbers(text)
      const sound = isThread(thread) && isRegion(region) && start <= end && start <= state.duration
      return sound ? {thread, depth, region, start, end, sampled: sampled === 1} : null
    })
  }

  const write = () => {
    const fields = present()  // A part of the page that is still loading must find its field.
    for (const [name, field] of state.remembered) {
      const text = field.write()
      if (text == null) fields.delete(name)
      else fields.set(name, text)
    }
    const hash = fields.toString().replaceAll("%2C", ",")
    history.replaceState(null, "", location.pathname + location.search + (hash && `#${hash}`))
  }
  let timer
  state.on(["address"], () => {
    clearTimeout(timer)
    timer = setTimeout(write, PAUSE)
  })
  addEventListener("hashchange", () => {
    const fields = present()
    for (const [name, field] of state.remembered) field.read(fields.get(name))
  })
}
