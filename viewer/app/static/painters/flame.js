// Paints what timeline/rows/flame.py draws. Every painter exports HEAD, paint, find and describe.
// A drawing also has the `window` and the levels [first, last) that it was asked for with.
// `paint` is told how many levels to `skip`.

import {unfinishedRemark} from "../dom.js"
import {nameParts} from "../names.js"
import {origin} from "../origin.js"
import {css, mix} from "../theme.js"
import {formatTime} from "../time.js"
import {LEVEL} from "./sizes.js"
import {describeState, findState, paintStates} from "./states.js"

/** Pixels above the first level. The samples' ticks go there. */
export const HEAD = 9

/** The painter of a thread whose head also holds the strip of its states. */
export const withStates = {HEAD: 18, paint, find, slices, describe}

export const SAMPLED = 1
const UNFINISHED = 2
const BOX = LEVEL - 1
const PADDING = 4
const LABELLED = 26  // The narrowest box that gets a name.
const TRANSPARENT = [0, 0, 0, 0]

/** An image of one pixel for each cell. */
function bitmap(cells, width, colours) {
  const table = new Uint32Array(new Uint8Array(colours.flatMap(([r, g, b, a = 255]) => [r, g, b, a])).buffer)
  const image = new ImageData(width, cells.length / width)
  const pixels = new Uint32Array(image.data.buffer)
  for (let index = 0; index < cells.length; index++) pixels[index] = table[cells[index]]
  const canvas = new OffscreenCanvas(image.width, image.height)
  canvas.getContext("2d").putImageData(image, 0, 0)
  return canvas
}

const hatchings = new Map()

function hatching(context, fill, stroke) {
  const key = `${fill} ${stroke}`
  if (!hatchings.has(key)) {
    const size = 6
    const diagonal = Uint8Array.from({length: size * size}, (_, i) => (i + Math.floor(i / size)) % size === 0)
    hatchings.set(key, context.createPattern(bitmap(diagonal, size, [fill, stroke]), "repeat"))
  }
  return hatchings.get(key)
}

/** The colours of an entry of a palette. */
export function sliceInk(context, [region, style, , colour], {colours, highlight}) {
  const {surface, mute} = colours
  const dimmed = highlight !== null && highlight !== region
  const hue = dimmed ? mix(surface, mute, 0.45) : colours.regions[colour]
  const thin = highlight === region ? hue : mix(hue, mute, dimmed ? 0 : 0.55)
  if (style !== SAMPLED) return {thin, fill: css(hue), text: css(dimmed ? colours.faint : colours.sliceText)}
  return {
    thin: highlight === region ? hue : mix(thin, surface, 0.45),
    fill: hatching(context, mix(hue, surface, highlight === region ? 0.3 : 0.76), mix(hue, surface, 0.4)),
    edge: css(hue),
    text: css(dimmed ? colours.faint : colours.text),
  }
}

/** The colours and images of a drawing, made once for each theme and highlight. */
function inks(context, drawing, {colours, highlight}) {
  if (drawing.inks?.colours === colours && drawing.inks.highlight === highlight) return drawing.inks
  const {surface, mute} = colours
  const entries = drawing.palette.map((entry) => sliceInk(context, entry, {colours, highlight}))
  const {cells, sampled, window: {width}} = drawing
  return drawing.inks = {
    colours, highlight, entries,
    cells: cells.length > 0 && bitmap(cells, width, [TRANSPARENT, ...entries.map(({thin}) => thin)]),
    ticks: sampled !== null &&
      bitmap(sampled, width, [TRANSPARENT, mix(mute, surface, 0.4), mix(colours.faint, surface, 0.25)]),
  }
}

const widths = new Map()

/** As much of `text` as fits. Its width is measured once, and shared evenly among its characters. */
export function fitted(context, text, space) {
  if (widths.size > 20000) widths.clear()
  const key = `${context.font} ${text}`
  if (!widths.has(key)) widths.set(key, context.measureText(text).width)
  const width = widths.get(key)
  if (width <= space) return text
  const [scope, own, rest] = nameParts(text) ?? []
  if (scope || rest) return fitted(context, rest ? scope + own : own, space)
  const count = Math.floor(text.length * (space - 10) / width)
  return count < 2 ? "" : `${text.slice(0, count)}…`
}

export function paint(context, drawing, top, scene, hovered, skip) {
  const {entries, cells, ticks} = inks(context, drawing, scene)
  const {boxes, palette, window, first} = drawing
  const head = drawing.states ? withStates.HEAD : HEAD
  const levelTop = (level) => top + head + (level - skip) * LEVEL
  const origin = scene.x(window.start), stretched = scene.x(window.end) - origin
  // Edges far off the screen are brought near, since a canvas keeps coordinates as 32-bit floats.
  const edge = (time) => Math.round(Math.min(Math.max(scene.x(time), -2), scene.width + 2))

  context.imageSmoothingEnabled = false
  if (drawing.states) paintStates(context, drawing, top + 4, 7, scene)
  if (ticks) context.drawImage(ticks, origin, top + (drawing.states ? 13 : 3), stretched, drawing.states ? 3 : 4)
  for (let line = 0; cells && line < cells.height; line++) {
    if (first + line >= skip) context.drawImage(cells, 0, line, cells.width, 1, origin, levelTop(first + line), stretched, BOX)
  }

  const labels = [[], []]
  for (let index = 0; index < boxes.length; index += 4) {
    const left = edge(boxes[index]), right = edge(boxes[index + 1]), y = levelTop(boxes[index + 2])
    if (right < 0 || left > scene.width || y + BOX < 0 || boxes[index + 2] < skip || y > scene.height) continue
    const entry = boxes[index + 3], ink = entries[entry], style = palette[entry][1]
    const width = Math.max(right - left - 1, 1)
    context.fillStyle = ink.fill
    context.fillRect(left, y, width, BOX)
    if (style === SAMPLED) {
      context.strokeStyle = ink.edge
      context.strokeRect(left + 0.5, y + 0.5, width - 1, BOX - 1)
    } else if (style === UNFINISHED && width > 8 && right <= scene.width) {
      // A notch, for a call that did not end here.
      context.fillStyle = css(scene.colours.surface)
      context.fill(new Path2D(`M${right - 1} ${y} l-6 ${BOX / 2} l6 ${BOX / 2} z`))
    }
    const start = Math.max(left, 0), space = Math.min(right, scene.width) - start
    if (space >= LABELLED) labels[+(style === SAMPLED)].push([entry, start + PADDING, y, space - 2 * PADDING])
  }
  for (const [slanted, some] of labels.entries()) {
    context.font = `${slanted ? "italic " : ""}11px ${scene.colours.family}`
    for (const [entry, left, y, space] of some) {
      context.fillStyle = entries[entry].text
      context.fillText(fitted(context, palette[entry][2], space), left, y + 12, space)
    }
  }

  if (hovered !== null && hovered.level >= 0) {
    const left = edge(hovered.start)
    context.strokeStyle = css(scene.colours.text)
    context.strokeRect(left + 0.5, levelTop(hovered.level) + 0.5, Math.max(edge(hovered.end) - left - 2, 1), BOX - 1)
  }
}

/** Those that are wide enough to have a box. */
export function slices({boxes, palette}) {
  return Array.from({length: boxes.length / 4}, (_, index) => {
    const [start, end, level, entry] = boxes.subarray(4 * index, 4 * index + 4), [region, style] = palette[entry]
    return {region, style, level, start, end}
  })
}

/** The slice at a time and level, as plain values with at least `start`, `end` and `level`; or null. */
export function find(drawing, time, level) {
  if (level < 0) return findState(drawing, time)
  const {boxes, cells, palette, window, first} = drawing
  const target = (entry, start, end, thin) => {
    const [region, style, name, colour] = palette[entry]
    const cutLeft = style === SAMPLED && start > 0 && start <= window.start
    const cutRight = style === SAMPLED && end >= window.end - 0.5
    return {region, style, name, colour, level, start, end, thin, cutLeft, cutRight}
  }
  for (let index = 0; index < boxes.length; index += 4) {
    if (boxes[index + 2] === level && boxes[index] <= time && time < boxes[index + 1]) {
      return target(boxes[index + 3], boxes[index], boxes[index + 1], false)
    }
  }
  const step = (window.end - window.start) / window.width
  for (const nudge of [0, -1, 1]) {  // One pixel is hard to hit.
    const column = Math.floor((time - window.start) / step) + nudge
    const cell = column >= 0 && column < window.width && cells[(level - first) * window.width + column]
    if (cell) return target(cell - 1, window.start + column * step, window.start + (column + 1) * step, true)
  }
  return null
}

/** A tooltip's content. `details` is the server's description, or null until that comes. */
export function describe(target, details, step) {
  if (target.state !== undefined) return describeState(target, details, step)
  const sampled = target.style === SAMPLED
  const {start, end} = target.thin ? details ?? {} : target
  const facts = []
  if (start === undefined) {
    facts.push(["Near", formatTime(target.start, step)])
  } else if (sampled) {
    // The server follows a run of samples only as far as the window that it was asked for.
    const cut = target.cutLeft || target.cutRight
    facts.push(
      ["Seen from", `${target.cutLeft ? "before" : "≈"} ${formatTime(start, step)}`],
      ["Seen for", `${cut ? "at least" : "≈"} ${formatTime(end - start, (end - start) / 10)}`])
  } else {
    const precision = Math.min(step, (end - start) / 1000)
    facts.push(["Start", formatTime(start, precision)], ["Duration", formatTime(end - start)])
  }
  facts.push(...origin(details ?? {}))
  const remark = [
    sampled && "Samples with the same stack, not one call.",
    target.style === UNFINISHED && unfinishedRemark(),
    target.thin && !target.alone && !sampled && "There may be more calls in this pixel. Zoom in to see them.",
    details?.throttled && "Throttled: some calls of this function were only counted, so they have no box.",
  ].filter(Boolean).join(" ")
  const basis = sampled ? "sampled" : "exact"
  return {name: details?.name ?? target.name, colour: target.colour, basis, facts, remark}
}
