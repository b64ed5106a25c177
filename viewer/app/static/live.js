// Follows a recording in progress: asks for news, and moves the page to each new edition of the trace.
// The server's half is live.py.

import {Channel} from "./channel.js"
import {choices} from "./choices.js"
import {byId, pressed} from "./dom.js"
import {showFailure, showHeader} from "./header.js"
import {callOf} from "./path.js"

const PAUSE = 250  // ms between an answer and the next question.
const LATE = 5e9  // ns behind, from which the page draws attention to it.

function lag(ns) {
  const seconds = ns / 1e9
  return seconds < 10 ? `${seconds.toFixed(1)} s` : seconds < 120 ? `${Math.round(seconds)} s` : `${Math.round(seconds / 60)} min`
}

/** What each token of choices.js stands for, in words that hold in every edition. */
function meanings({identities, processes}) {
  const hosts = [...new Set(processes.map(({host}) => host))]
  return new Map([
    ...hosts.map((host, index) => [`h${index}`, `host ${host}`]),
    ...identities.map((who, index) => [`t${index}`, `thread ${who}`]),
    ...processes.flatMap(({rows}, index) => [
      [`p${index}`, `process ${identities[rows[0][2]][0]}`],
      ...rows.filter(([kind]) => kind === "counter" || kind === "rate")
        .map(([kind, key, thread, , , title]) => [`c${key}`, `${kind} ${identities[thread]} ${title}`]),
    ]),
  ])
}

/** Move the page from `outline` to `fresh`. `regions` has each region's new index, if any has changed. */
function moveOn(state, outline, fresh, regions) {
  const before = meanings(outline), tokens = new Map([...meanings(fresh)].map(([token, what]) => [what, token]))
  const token = (old) => tokens.get(before.get(old))
  const thread = (old) => token(`t${old}`) === undefined ? null : Number(token(`t${old}`).slice(1))
  const region = (old) => regions === null || old === null ? old : regions[old] >= 0 ? regions[old] : null
  const usual = state.metric === (outline.usual_metric || null)
  const calls = {call: state.call, path: callOf(state.path)}, {highlight} = state, threads = [...state.threads]

  Object.assign(outline, fresh)
  Channel.edition = fresh.edition
  choices.rename((old) => old[0] === "k" ? token(`t${old.slice(1)}`)?.replace("t", "k") : token(old))
  // All indices change before anyone hears of it, so that no question mixes two editions.
  state.together(() => {
    const moved = threads.map(thread).filter((each) => each !== null)
    if (moved.join() !== threads.join()) state.set("threads", new Set(moved))
    state.set("highlight", region(highlight))
    for (const [field, call] of Object.entries(calls).filter(([, each]) => each !== null)) {
      Object.assign(call, {thread: thread(call.thread), region: region(call.region)})
      if (call.thread === null || call.region === null) state.set(field, null)
    }
    if (usual || !fresh.metrics.some(([name]) => name === state.metric)) state.set("metric", fresh.usual_metric || null)
    state.renumber = regions && region
    state.grow(fresh.duration)
  })
  showHeader(outline)
}

export function followRecording(state, outline, openChannel) {
  const badge = byId("live"), button = byId("follow")
  let stage = "live"

  const showButton = () => {
    button.hidden = !outline.has_timeline || stage === "finished" || stage === "stopped"
    button.ariaPressed = button.disabled = state.following
    button.textContent = state.following ? "Following" : "Follow"
  }
  state.on(["window", "following"], () => {
    showButton()
    state.changed("follow")
  })
  state.remember("follow", {
    write: () => state.following && !button.hidden && state.span < state.duration ? "1" : null,
    read: () => {},  // In an address that the user changes, `from` and `until` count.
  })
  if (new URLSearchParams(location.hash.slice(1)).has("follow")) state.follow()
  button.addEventListener("click", () => state.follow())

  const tell = ({behind, problem}) => {
    badge.hidden = false
    badge.dataset.stage = stage === "live" && behind > LATE ? "late" : stage
    badge.dataset.behind = behind ?? ""
    badge.textContent = stage === "live" ? `Live · ${lag(behind)} behind` :
      {ending: "Building the trace…", stopped: "Not live", finished: "Finished"}[stage]
    document.body.classList.toggle("live", stage === "live" || stage === "ending")
    byId("live-problem").hidden = stage !== "stopped"
    byId("live-problem").firstChild.textContent = problem
    showButton()
  }

  const pause = (time) => new Promise((resolve) => setTimeout(resolve, time))
  const drawn = () => !outline.has_timeline || byId("timeline").ariaBusy !== "true"

  const channel = openChannel("live", async (news) => {
    if (news.outline) {
      while (pressed || "moving" in byId("scroller").dataset) await pause(50)  // Or a flight is cut short.
      moveOn(state, outline, news.outline, news.regions)
    }
    stage = news.stage
    tell(news)
    if (stage === "finished") return
    // On a slow machine, editions would otherwise come faster than they can be drawn.
    for (let waited = 0; news.outline && waited < 20 && !drawn(); waited++) await pause(50)
    await pause(PAUSE)
    channel.ask({})
  }, (sentence) => {
    badge.hidden = true
    showFailure(sentence)
  })
  channel.ask({})
}
