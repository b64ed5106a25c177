// Lights the critical path: dims all else, and draws its hops. The server's half is critical.py.
// Like the rows, the last answer is stretched to the window until the next comes.

import {numbers} from "./address.js"
import {byId, grouped} from "./dom.js"
import {onLetter} from "./gestures.js"
import {isRow} from "./layout.js"
import {LEVEL, levelTop} from "./painters/sizes.js"
import {eachRun} from "./painters/states.js"
import {css} from "./theme.js"

const DIM = 0.72
const BAND = 3  // The thickness of the path's line.
const DASH = 4  // Of that line along an edge, where the path is on a row out of sight.
const STUB = 16  // The length of a hop whose other end is out of sight.
const TIP = 3

/** What `state.path` is for the whole run. For one call it is {thread, region, start, end}. */
export const RUN = Object.freeze({})
export const callOf = (path) => path === null || path === RUN ? null : path

const pathOf = ({thread, region, start, end}) => ({thread, region, start: Math.round(start), end: Math.round(end)})
const written = (path) => path && (path === RUN ? "1" : Object.values(pathOf(path)).join())

/** The lines of an item that the path can be on: {id, top, height, y, threads}. It runs along `y`. */
function lanesOf(item, layout, {start, end}) {
  const {top, height} = item
  if (item.role === "pack") {
    const threadsOf = (line) => line.filter((process) => process.end >= start && process.start <= end)
      .flatMap(({rows}) => rows.map((row) => row.thread))
    return item.drawing.lines.map((line, level) => ({
      id: `${item.id} ${level}`, top: levelTop(item, level), height: LEVEL, y: levelTop(item, level) + LEVEL - BAND,
      threads: [...new Set(threadsOf(line))], dimmed: true,
    }))
  }
  if (isRow(item)) {
    // A thread's marks and rates are lit with it, but the line runs along its own row.
    const own = item.role === "thread" || (item.role === "marks" && !layout.standIn(item.thread))
    const y = item.kind === "compact" ? top + height - BAND : top
    return [{id: `t${item.thread}`, top, height: height - 1, y: own ? y : null, threads: item.kind === "counter" ? [] : [item.thread], dimmed: true}]
  }
  // The heading of a thread's tasks stands for the lanes that it leaves out.
  const threads = item.lanes?.map((row) => row.thread).filter((thread) => !layout.standIn(thread)) ?? layout.threadsAt(item)
  return [{id: `${item.role} ${item.token}`, top, height, y: top + height - BAND - 1, threads, dimmed: false}]
}

/** Where a thread that has no lane near the screen is: its row, or else its box among the short processes. */
function farPlaces(layout) {
  const places = new Map()
  for (const item of layout.items.filter(({role}) => role === "pack" || role === "packed")) {
    for (const {threads, y} of lanesOf(item, layout, {start: 0, end: Infinity})) for (const each of threads) places.set(each, y)
  }
  return places
}

function paintHop(context, [x0, y0], [x1, y1], guessed, colours) {
  const line = new Path2D(`M${x0},${y0}L${x1},${y1}`), sign = Math.sign(y1 - y0)
  Object.assign(context, {strokeStyle: css(colours.surface), lineWidth: 3, globalAlpha: 0.5})
  context.stroke(line)
  Object.assign(context, {strokeStyle: css(colours.path), lineWidth: 1, globalAlpha: 1})
  context.setLineDash(guessed ? [3, 3] : [])
  context.stroke(line)
  context.setLineDash([])
  if (Math.abs(y1 - y0) > 4 * TIP) context.fill(new Path2D(`M${x1},${y1}l${-TIP},${-2 * TIP * sign}h${2 * TIP}z`))
}

function paintPath(context, scene, lanes, answer, farPlace) {
  const {colours, width, height, scrollTop} = scene, {window, full} = answer
  const onScreen = ({y}) => y >= scrollTop && y + BAND <= scrollTop + height
  const shadesOf = (lane) => lane.threads.length > 0 && answer.shades.get(lane.id) || []
  const inSight = lanes.filter((lane) => lane.top + lane.height > scrollTop && lane.top < scrollTop + height)

  context.fillStyle = css(colours.surface)
  for (const lane of inSight.filter(({dimmed}) => dimmed)) {
    let reached = 0
    const dim = (right, shade) => {
      context.globalAlpha = DIM * (1 - shade / full)
      context.fillRect(reached, lane.top - scrollTop, right - reached, lane.height)
      reached = right
    }
    eachRun(shadesOf(lane), window, scene, (shade, left, right) => {
      dim(left, 0)
      dim(right, shade)
    })
    dim(width, 0)
  }

  // The line of a tall row that is partly scrolled away stays in sight.
  const lined = lanes.filter(({y}) => y !== null)
    .map((lane) => inSight.includes(lane) ? {...lane, y: Math.min(Math.max(lane.y, scrollTop), scrollTop + height - BAND)} : lane)
  const byThread = Map.groupBy(lined.flatMap((lane) => lane.threads.map((thread) => ({thread, y: lane.y}))), ({thread}) => thread)
  const seen = (thread) => byThread.get(thread)?.filter(onScreen) ?? []
  const edge = (thread) => (byThread.get(thread)?.[0].y ?? farPlace(thread)) < scrollTop ? 0 : height - BAND
  const dashes = (y, left, right) => {
    for (let x = left - left % (2 * DASH); x < right; x += 2 * DASH) {
      const from = Math.max(x, left), until = Math.min(x + DASH, right)
      if (until > from) context.fillRect(from, y, until - from, BAND)
    }
  }

  context.fillStyle = css(colours.path)
  const shown = lined.filter(onScreen)
  for (const lane of shown) {
    eachRun(shadesOf(lane), window, scene, (shade, left, right) => {
      context.globalAlpha = 0.35 + 0.65 * shade / full
      context.fillRect(left, lane.y - scrollTop, right - left, BAND)
    })
  }
  context.globalAlpha = 1
  eachRun(answer.elsewhere, window, scene, (cell, left, right) => seen(cell - 1).length || dashes(edge(cell - 1), left, right))
  for (const lane of lined.filter((each) => !onScreen(each) && each.threads.some((thread) => !seen(thread).length))) {
    eachRun(shadesOf(lane), window, scene, (_, left, right) => dashes(lane.y < scrollTop ? 0 : height - BAND, left, right))
  }

  for (const {source, start, target, end, guessed} of answer.hops) {
    const from = seen(source), to = seen(target)
    if (from.length + to.length === 0) continue
    // Threads that share a packed line may have rows of their own below it.
    const place = from[0]?.y === to[0]?.y ? -1 : 0
    let [y0, y1] = [from, to].map((own) => own.at(place)?.y - scrollTop + BAND / 2)
    const stub = (thread) => edge(thread) === 0 ? -STUB : STUB
    if (from.length === 0) y0 = y1 + stub(source)
    if (to.length === 0) y1 = y0 + stub(target)
    const [x0, x1] = [start, end].map((time) => Math.round(Math.min(Math.max(scene.x(time), -width), 2 * width)) + 0.5)
    if (y0 !== y1) paintHop(context, [x0, y0], [x1, y1], guessed, colours)
  }
}

/** Keeps `state.path` in the address, and gives it its switches. */
function offerSwitches(state, outline) {
  const button = byId("light-path"), ofCall = byId("path-of-call")
  const selected = () => state.call && !state.call.mark && state.call.end > state.call.start ? pathOf(state.call) : null
  const show = () => {
    button.hidden = !outline.panels.some(({name}) => name === "gains")
    button.ariaPressed = state.path !== null
    ofCall.hidden = button.hidden || selected() === null
    ofCall.ariaPressed = state.path !== null && written(state.path) === written(selected())
  }
  state.on(["path", "call", "edition"], show)
  state.on(["path"], () => state.changed("path"))
  state.remember("path", {
    write: () => written(state.path),
    read: (text) => {
      if (text === written(state.path)) return
      const [thread, region, start, end] = numbers(text)
      state.set("path", text === "1" ? RUN : start < end ? {thread, region, start, end} : null)
    },
  })
  show()
  button.addEventListener("click", () => state.set("path", state.path === null && !button.hidden ? RUN : null))
  ofCall.addEventListener("click", () => state.set("path", ofCall.ariaPressed === "true" ? null : selected()))
  onLetter("c", button)
}

export function lightPath(state, outline, timeline, openChannel) {
  const {layout} = timeline, status = byId("path-status")
  let answer = null, problem = null, asked = "", far = {}

  const answered = (act) => (fresh, question) => {
    if (question.path === written(state.path)) act(fresh, question)
    timeline.repaint()
  }
  const channel = openChannel("path", answered((fresh, {ids, start, end}) => {
    problem = fresh.empty ?? null
    if (fresh.working) asked = ""
    else if (problem === null) answer = {...fresh, window: {start, end}, shades: new Map(ids.map((id, index) => [id, fresh.shades[index]]))}
  }), answered((sentence) => [answer, problem] = [null, sentence]))
  timeline.channels.push(channel)

  const ask = (lanes) => {
    const {start, end, width} = timeline.viewport
    const distinct = new Map(lanes.filter(({threads}) => threads.length > 0).map(({id, threads}) => [id, threads]))
    const question = {
      path: written(state.path), call: callOf(state.path), start, end, width, ids: [...distinct.keys()], lanes: [...distinct.values()],
    }
    const text = JSON.stringify(question)
    if (text !== asked && (problem === null || asked === "")) channel.ask(question)
    asked = text
  }
  const tell = () => {
    const thinned = answer && answer.hops.length < answer.hop_count
    const text = problem ?? answer?.summary.concat(thinned ? ` · ${answer.hops.length} of ${grouped(answer.hop_count)} hops drawn` : "") ??
      "Following the critical path…"
    if (status.textContent !== text) status.textContent = text
    status.dataset.stage = problem ? "problem" : answer ? "lit" : "working"
  }
  const farPlace = (thread) => {
    if (far.items !== layout.items) far = {items: layout.items, places: farPlaces(layout)}
    return far.places.get(thread) ?? layout.standIn(thread)?.top ?? Infinity
  }

  timeline.overlays.push((context, scene) => {
    status.hidden = state.path === null
    if (status.hidden) return
    const lanes = timeline.viewport.items.flatMap((item) => lanesOf(item, layout, timeline.viewport))
    ask(lanes)
    tell()
    if (answer === null) return
    context.save()
    paintPath(context, scene, lanes, answer, farPlace)
    context.restore()
  })
  state.on(["edition"], () => asked = "")
  state.on(["path"], () => {
    [answer, problem, asked] = [null, null, ""]
    timeline.repaint()
  })
  offerSwitches(state, outline)
}
