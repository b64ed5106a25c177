// The search box: what matches, and stepping from one match to the next.
// With nothing typed, the steps visit the highlighted function.

import {byId, counted, grouped} from "./dom.js"
import {showFailure} from "./header.js"
import {Matches} from "./matches.js"

const isEmpty = (summary) => summary?.functions === 0 && summary.calls === 0

export function tieSearch(state, timeline, openChannel) {
  const box = byId("search"), status = byId("search-status"), form = byId("finder")
  const [highlighted, searched] =
    ["highlight", "search"].map((field) => new Matches(field, state, timeline, openChannel))
  const active = () => searched.what === null ? highlighted : searched
  const steps = []  // Each needs the answer to the one before, so quick presses wait here.
  let cursor = null, wrapped = false, place = null, shown = null
  const counters = byId("found-counters")
  let turn = null  // Which of the counters was last gone to.

  /** The rows of counters and rates whose names hold what is typed. */
  const curves = () => searched.what === null ? [] :
    timeline.layout.curves.filter(({title}) => title.toLowerCase().includes(searched.what.toLowerCase()))
  const nextPeak = (backwards) => {
    const rows = curves()
    turn = backwards ? (turn ?? 0) - 1 : (turn ?? -1) + 1
    timeline.visitPeak(rows.at(turn % rows.length))
  }

  const describe = () => {
    const {what, summary} = active()
    const named = curves().length, fruitless = isEmpty(summary) && named === 0
    byId("next-match").disabled = byId("previous-match").disabled = what === null || fruitless
    form.classList.toggle("fruitless", fruitless)
    Object.assign(counters, {hidden: named === 0, textContent: counted(named, "counter")})
    status.textContent = status.title = ""
    if (what === null) return
    if (summary === null) return void (status.textContent = "…")
    const {functions, names, calls, all_calls: allCalls, threads, searched: marked} = summary
    const counts = [functions && counted(functions, "function"), calls && counted(calls, "call")].filter(Boolean)
    const found = isEmpty(summary) ? "no match" : active() === searched ? counts.join(", ") : names[0]
    const number = place?.count && `${grouped(place.place)} of ${grouped(place.count)}`
    if (fruitless || !isEmpty(summary)) status.textContent = [number || found, wrapped && "wrapped"].filter(Boolean).join(" · ")
    status.title = names.join("\n") + (functions > names.length ? "\n…" : "")
    if (!allCalls) return `Too many arguments match, so only about the first ${grouped(calls)} calls are found`
    return marked < threads && `Marked in ${marked} of the ${counted(threads, "thread")} with a match`
  }
  const show = () => {
    const bound = describe()
    byId("search-bound").hidden = !bound
    byId("search-bound").textContent = bound || ""
  }
  searched.onChange = highlighted.onChange = show

  const ask = () => {
    form.ariaBusy = steps.length > 0
    if (steps.length === 0) return
    const [backwards] = steps, {what} = active()
    const call = state.call && state.call.end >= state.start && state.call.start <= state.end ? state.call : null
    const from = cursor ?? (call ? null : [backwards ? Math.ceil(state.end) + 1 : Math.floor(state.start), -1, 0])
    channel.ask({what, backwards, cursor: from, call, metric: state.metric})
  }
  const numbering = openChannel("place", (answer, question) => {
    if (question.cursor === cursor) place = answer
    status.ariaBusy = numbering.busy
    show()
  })
  const channel = openChannel("step", (answer, {what}) => {
    steps.shift()
    if (what === active().what && answer.call !== null) {
      shown = answer.call
      state.reveal(answer.call)
      cursor = answer.cursor
      wrapped = Boolean(answer.wrapped)
      numbering.ask({what, cursor, metric: state.metric})
      status.ariaBusy = true
      show()
    }
    if (what === searched.what && answer.call === null && curves().length > 0) nextPeak(false)
    if (active().what === null) steps.length = 0
    ask()
  }, (sentence) => {
    showFailure(sentence)
    steps.length = 0
    ask()
  })
  const step = (backwards) => {
    if (isEmpty(searched.summary) && curves().length > 0) nextPeak(backwards)
    else if (active().what !== null && steps.length < 32 && steps.push(backwards) === 1) ask()
  }

  const restart = () => {
    cursor = place = null
    wrapped = false
    turn = null
    steps.length = Math.min(steps.length, 1)
    if (box.value !== state.search) box.value = state.search
    show()
  }
  state.on(["search", "highlight"], restart)
  restart()
  // Once the user has picked another slice, the next step starts from that.
  state.on(["call"], () => {
    const {call} = state, same = call && shown?.thread === call.thread && shown.region === call.region &&
      shown.depth === call.depth && call.start <= shown.end && shown.start <= call.end
    if (same || call === null) return
    cursor = place = null
    show()
  })
  // Once the user has moved away from the last match, the next step starts from what is on screen.
  state.on(["window"], () => {
    const flying = "moving" in timeline.scroller.dataset
    if (cursor !== null && !flying && (cursor[0] < state.start || cursor[0] > state.end)) cursor = null
  })

  box.addEventListener("input", () => state.set("search", box.value))
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || event.isComposing) return
    state.set("search", "")
    timeline.scroller.focus()
  })
  counters.addEventListener("click", () => nextPeak(false))
  byId("next-match").addEventListener("click", () => step(false))
  byId("previous-match").addEventListener("click", () => step(true))
  addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.isComposing && [box, timeline.scroller].includes(event.target)) {
      step(event.shiftKey)
    }
  })
}
