// The drawer under the timeline, which tells all about the selected slice.

import {basisBadge, byId, counted, element, swatch, unfinishedRemark} from "./dom.js"
import {keepingFocus} from "./focus.js"
import {linkList, threadName} from "./links.js"
import {nameElement} from "./names.js"
import {origin} from "./origin.js"
import {formatTime} from "./time.js"

const share = (part, whole) => `${formatTime(part)} (${Math.round(100 * part / Math.max(whole, 1))}%)`

const terms = (pairs) => element("dl", {},
  ...pairs.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {title: text}, text)]))

/** Terms and texts: first of its times, then of where it is. */
function facts({call, explained, run, file, line, module}, outline) {
  const {start, end} = call, duration = end - start
  const times = []
  if (run) {
    times.push(
      ["Seen from", `≈ ${formatTime(start, duration / 100)}`],
      ["Seen for", `${run.cut ? "at least" : "≈"} ${formatTime(duration, duration / 10)}`],
      ["Samples", run.samples.toLocaleString("en-US")])
  } else {
    times.push([explained ? "Start" : "Time", formatTime(start, Math.min(duration, start) / 1000)])
  }
  if (explained) {
    const {exclusive, child, running, blocked, preempted, suspended} = explained
    times.push(["Duration", formatTime(duration)], ["Own time", share(exclusive, duration)])
    if (child) times.push(["Most in", `${share(child.inclusive, duration)} ${child.name}`])
    if (running !== null) {
      const states = [["Running", running], ["Blocked", blocked], ["Preempted", preempted], ["Suspended", suspended]]
      times.push(...states.filter(([, time]) => time > 0).map(([term, time]) => [term, share(time, duration)]))
    }
  }
  return [...times, [outline.threads[call.thread][3] ? "Lane" : "Thread", threadName(outline, call.thread)], ...origin({file, line, module})]
}

const remark = ({call: {mark}, run, explained, throttled}) => [
  run && "A run of samples with the same stack. It may stand for many calls.",
  mark && "A mark, which takes no time.",
  explained?.unfinished && unfinishedRemark(),
  throttled && "This function was throttled: some of its calls were counted and are not on the timeline.",
].filter(Boolean).join(" ")

export function showDetails(state, outline, timeline, openChannel) {
  const drawer = byId("details"), title = byId("details-name"), body = byId("details-body")
  let shown = null

  const frameButton = ({region, name, short, colour, call}, index) => {
    const exact = call !== null && !call.sampled
    const choose = () => call === null ? state.set("highlight", region) : state.set("call", call)
    return element("li", {}, element("button",
      {class: exact ? null : "sampled", title: name, "aria-current": index === 0 && "true", click: choose},
      swatch(colour), nameElement(short),
      element("span", {class: "time"}, exact ? call.end > call.start && formatTime(call.end - call.start) || "" : "sampled")))
  }

  const ends = openChannel("arrows.end", ({call}, {thread, time, since, staying}) => {
    const near = staying && state.start <= time && time <= state.end && timeline.layout.standIn(thread)?.kind === "flame"
    if (call !== null) return near ? state.set("call", call) : state.reveal({...call, rough: call.sampled})
    // Nothing of that thread was logged or sampled then, so the stretch and the thread are selected.
    if (since < time) state.set("selection", {start: since, end: time})
    state.set("threads", new Set([thread]))
    const reach = Math.max(time - since, Math.min(state.span, state.duration / 10) / 100)
    state.visit({thread, start: since - reach, end: time + reach})
  })
  timeline.channels.push(ends)
  const visit = timeline.visitEnd = (end) => {
    ends.ask({...end, metric: state.metric})
    timeline.repaint()
  }

  const fill = (answer) => {
    const stack = answer.stack.toReversed(), [{name, colour}] = stack
    title.replaceChildren(swatch(colour), element("span", {class: "name"}, name),
      basisBadge(answer.run ? "sampled" : "exact"))
    body.replaceChildren(
      element("div", {},
        terms(facts(answer, outline)),
        remark(answer) ? element("p", {}, remark(answer)) : null,
        answer.process && element("section", {id: "process"}, element("h3", {}, "Process"), terms(answer.process))),
      element("div", {},
        element("h3", {}, `${answer.run ? "Sampled stack" : "Stack"} · ${counted(stack.length, "frame")}, innermost first`),
        element("ol", {}, ...stack.map(frameButton))))
    const links = answer.links && linkList(answer.links, answer.call, outline, visit)
    if (links) body.firstChild.after(links)
    if (answer.arguments?.length) {
      body.firstChild.after(element("div", {id: "arguments"}, element("h3", {}, "Arguments"), terms(answer.arguments)))
    }
  }

  const complain = (sentence) => {
    title.replaceChildren()
    body.replaceChildren(element("p", {role: "alert"}, sentence))
  }

  const answered = (act) => (answer, {asked}) => {
    drawer.ariaBusy = channel.busy
    if (asked === state.call) act(answer)
  }
  const channel = openChannel("details", answered((answer) => {
    if (answer.call === null) return complain("The trace has no such slice. Zoom in, and click it again.")
    keepingFocus(body, () => fill(answer))
    if (state.call.revealing) return state.reveal(answer.call)
    // A thin or sampled slice was named only as precisely as it was drawn.
    if (state.call !== shown) return state.set("call", shown = answer.call)
    Object.assign(shown, answer.call)  // It has grown, which is no reason to scroll to it.
    state.changed("call")
    timeline.repaint()
  }), answered(complain))

  const follow = () => {
    const {call} = state
    const opening = drawer.hidden && call !== null
    if (call === null && drawer.contains(document.activeElement)) timeline.scroller.focus()
    drawer.hidden = call === null
    if (call === null || call === shown) return
    if (opening) {
      for (const part of [title, body]) part.replaceChildren()
    }
    ask(call)
  }
  const ask = (call) => {
    drawer.ariaBusy = true
    // Not enumerable, so that it stays on this side.
    channel.ask(Object.defineProperty({...call, metric: state.metric}, "asked", {value: call}))
  }
  // The stack holds the indices of its frames, and the lengths of those that are open.
  state.on(["edition"], () => state.call !== null && ask(state.call))
  state.on(["call"], () => {
    follow()
    if (state.call !== null) timeline.keepInSight(state.call)
  })
  follow()
  byId("close-details").addEventListener("click", () => state.set("call", null))
  byId("highlight-call").addEventListener("click", () =>
    state.set("highlight", state.highlight === state.call.region ? null : state.call.region))
}
