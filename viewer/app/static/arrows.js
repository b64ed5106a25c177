// The arrows between threads. Like the rows, the last answer is stretched to the window until the next comes.

import {byId, element} from "./dom.js"
import {onLetter} from "./gestures.js"
import {FIRST_COLOUR, KINDS, describeLink, sample, totalOf} from "./links.js"
import {LEVEL, levelTop} from "./painters/sizes.js"
import {css} from "./theme.js"

const REACH = 3  // Pixels from an arrow within which the pointer is on it.
const STUB = 12  // The length of an arrow whose other thread is not listed.
const BEND = 12  // How far an arrow within one line rises.
const TIP = 6

/** The part of a line that lies on the screen, or null. A canvas is slow and inexact with far points. */
function clipped([x0, y0], [x1, y1], {width, height}) {
  let first = 0, last = 1
  for (const [from, step, size] of [[x0, x1 - x0, width], [y0, y1 - y0, height]]) {
    if (step === 0) {
      if (from < 0 || from > size) return null
      continue
    }
    const edges = [-from / step, (size - from) / step]
    first = Math.max(first, Math.min(...edges))
    last = Math.min(last, Math.max(...edges))
  }
  return first > last ? null : [first, last].map((share) => [x0 + (x1 - x0) * share, y0 + (y1 - y0) * share])
}

function distance(x, y, [[x0, y0], [x1, y1]]) {
  const across = x1 - x0, down = y1 - y0
  const share = Math.min(Math.max(((x - x0) * across + (y - y0) * down) / (across ** 2 + down ** 2) || 0, 0), 1)
  return Math.hypot(x0 + across * share - x, y0 + down * share - y)
}

/** The middle of a level of a row; of its head where no call is open; or of a heading or a compact row. */
function heightIn(item, level) {
  if (item.kind !== "flame") return item.top + item.height / 2
  if (level === null || item.shown === 0) return item.top + item.painter.HEAD / 2
  return levelTop(item, Math.max(Math.min(level, item.skip + item.shown - 1), item.skip)) + LEVEL / 2
}

/** A link's lines on the screen, and its ends; or null if it has none. */
function shapeOf(link, layout, scene) {
  const source = layout.standIn(link.source), target = layout.standIn(link.target)
  if (source === target && source?.role !== "thread") return null
  const y = (item, level) => item && heightIn(item, level) - scene.scrollTop
  const from = [scene.x(link.start), y(source, link.source_level)]
  const to = [scene.x(link.end), y(target, link.target_level)]
  if (!source) from[1] = to[1] - STUB
  if (!target) to[1] = from[1] + STUB
  const points = from[1] === to[1] ? [from, [(from[0] + to[0]) / 2, to[1] - BEND], to] : [from, to]
  const lines = points.slice(1).map((point, index) => clipped(points[index], point, scene)).filter(Boolean)
  return lines.length === 0 ? null : {link, lines, from, to, loose: !source ? from : !target ? to : null}
}

function paintArrow(context, {link, lines, from, to, loose}, colours, width) {
  const path = new Path2D(lines.map(([start, end]) => `M${start}L${end}`).join(""))
  const [[x0, y0], [x, y]] = lines.at(-1), angle = Math.atan2(y - y0, x - x0)
  const barb = (turn) => [x - (TIP + width) * Math.cos(angle + turn), y - (TIP + width) * Math.sin(angle + turn)]
  const ink = css(colours.regions[FIRST_COLOUR + link.kind]), paper = css(colours.surface)
  // A pale edge keeps the line readable over slices of any colour.
  Object.assign(context, {strokeStyle: paper, lineWidth: width + 1.5, globalAlpha: 0.5})
  context.stroke(path)
  Object.assign(context, {strokeStyle: ink, fillStyle: ink, lineWidth: width, globalAlpha: 1})
  context.setLineDash(KINDS[link.kind].dash)
  context.stroke(path)
  context.setLineDash([])
  // An open tip, for an arrow that goes on beyond the screen.
  const tip = new Path2D(`M${barb(0.4)}L${x},${y}L${barb(-0.4)}`)
  if (Math.hypot(to[0] - x, to[1] - y) < 1) context.fill(tip)
  else context.stroke(tip)
  context.fillRect(from[0] - 1.5, from[1] - 1.5, 3, 3)
  if (loose === null) return
  context.fillStyle = paper
  context.beginPath()
  context.arc(...loose, 2.5, 0, 2 * Math.PI)
  context.fill()
  context.stroke()
}

/** Underlines the stretch that a link's target lost. */
function paintWait(context, {link: {kind, waiting, lost}, to: [, y]}, {x, width, colours}) {
  if (!lost) return
  const [left, right] = [waiting, waiting + lost].map((time) => Math.min(Math.max(x(time), 0), width))
  context.fillStyle = css(colours.regions[FIRST_COLOUR + kind])
  context.fillRect(left, y + 5, right - left, 3)
}

export function showArrows(state, outline, timeline, openChannel) {
  const {layout} = timeline, button = byId("arrows")
  let wanted = true, answer = null, asked = "", shapes = []

  const keys = KINDS.map(({name, hint, dash}, kind) =>
    dash && element("span", {class: "key added arrow", title: hint, hidden: ""}, sample(kind), name))
  document.querySelector("#timeline footer .hint").before(...keys.filter(Boolean))

  const channel = openChannel("arrows", (fresh) => {
    answer = fresh
    for (const {kind} of fresh.links) keys[kind].hidden &&= false
    timeline.repaint()
  })
  timeline.channels.push(channel)
  state.on(["edition"], () => asked = "")

  const ask = ({width, height, scrollTop}) => {
    const items = layout.between(scrollTop, scrollTop + height)
    const question = {
      start: Math.floor(state.start), end: Math.ceil(state.end), width,
      rows: items.map((item) => layout.threadsAt(item)).filter((threads) => threads.length > 0),
      tall: items.filter((item) => item.kind === "flame").map((row) => row.thread),
    }
    const text = JSON.stringify(question)
    if (text !== asked) channel.ask(question)
    asked = text
  }

  const tell = () => {
    const count = answer?.links.length ?? 0, all = answer === null || (answer.all_read && count === answer.total)
    // A trace whose links are all I/O never has an arrow to speak of.
    button.hidden &&= wanted && count === 0
    button.ariaPressed = wanted
    button.textContent = !wanted ? "Arrows: off" :
      all ? `Arrows: ${count || "none here"}` : `Arrows: ${count} of ${totalOf(answer)}`
  }

  // Below all else, so that they are dimmed beside the critical path.
  timeline.overlays.unshift((context, scene) => {
    tell()
    shapes = []
    if (!wanted) return
    ask(scene)
    shapes = (answer?.links ?? []).map((link) => shapeOf(link, layout, scene)).filter(Boolean)
    const pointed = JSON.stringify(timeline.hovered?.link)
    const hovered = pointed && shapes.find(({link}) => JSON.stringify(link) === pointed)
    context.save()
    for (const shape of shapes.toReversed()) paintArrow(context, shape, scene.colours, 1.1)
    if (hovered) {
      paintWait(context, hovered, scene)
      paintArrow(context, hovered, scene.colours, 2.5)
    }
    context.restore()
  })

  timeline.findArrow = (x, y) => {
    let nearest = null, least = REACH
    for (const {link, lines} of shapes) {
      const away = Math.min(...lines.map((line) => distance(x, y, line)))
      if (away < least) [nearest, least] = [link, away]
    }
    return nearest && {link: nearest, content: describeLink(nearest, outline)}
  }

  const show = (now) => {
    if (now === wanted) return
    [wanted, answer, asked] = [now, null, ""]
    state.changed("arrows")
    timeline.repaint()
  }
  state.remember("arrows", {write: () => wanted ? null : "off", read: (text) => show(text !== "off")})
  button.addEventListener("click", () => show(!wanted))
  onLetter("l", button)
  timeline.repaint()
}
