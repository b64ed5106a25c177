// Paints what timeline/rows/states.py draws, for the painters of threads. Each state has a shape of its own.

import {css} from "../theme.js"
import {formatTime} from "../time.js"

const RUNNING = 0, BLOCKED = 1, PREEMPTED = 2, MIXED = 3
export const NAMES = ["running", "blocked", "preempted", "switching"]
const REMARKS = [
  "",
  "Asleep or waiting, until it ran again.",
  "Ready to run, but waiting for a CPU.",
  "More than one state in this pixel. Zoom in to see them.",
]
const FIRST_COLOUR = 13  // Of the style sheet's --region-N.

/** Calls `visit(value, left, right)`, in screen pixels, for each run of equal cells that are not 0. */
export function eachRun(cells, window, scene, visit) {
  const origin = scene.x(window.start), scale = (scene.x(window.end) - origin) / cells.length
  const edge = (column) => Math.round(Math.min(Math.max(origin + column * scale, -2), scene.width + 2))
  for (let first = 0, last = 1; first < cells.length; first = last++) {
    while (last < cells.length && cells[last] === cells[first]) last++
    if (cells[first] && edge(last) > edge(first)) visit(cells[first], edge(first), edge(last))
  }
}

/** The column of a drawing that holds a time, and the times of its edges; or null. */
export function pixelAt(window, time) {
  const step = (window.end - window.start) / window.width
  const column = Math.floor((time - window.start) / step)
  if (column < 0 || column >= window.width) return null
  return {column, start: window.start + column * step, end: window.start + (column + 1) * step}
}

/** Running is a solid bar, preempted a hollow one, blocked a line, and switching a bar of half the height. */
export function paintStates(context, {states, window}, top, height, scene) {
  const inks = scene.colours.states.map(css)
  const half = height - 2 * Math.round(height / 4)
  eachRun(states.cells, window, scene, (cell, left, right) => {
    const state = cell - 1, width = right - left
    const thickness = state === BLOCKED ? 1 : state === MIXED ? half : height
    context.fillStyle = inks[state]
    context.fillRect(left, top + (height - thickness >> 1), width, thickness)
    if (state === PREEMPTED) {
      const side = width > 2 ? 1 : 0
      context.fillStyle = css(scene.colours.preemptedWash)
      context.fillRect(left + side, top + 1, width - 2 * side, height - 2)
    }
  })
}

export function findState({states, window}, time) {
  const pixel = states && pixelAt(window, time)
  if (!pixel) return null
  const {boxes, cells} = states
  const state = cells[pixel.column] - 1
  for (let index = 0; index < boxes.length; index += 3) {
    if (boxes[index] <= time && time < boxes[index + 1] && boxes[index + 2] === state) {
      return {state, level: -1, start: boxes[index], end: boxes[index + 1], thin: false}
    }
  }
  return state < 0 ? null : {state, level: -1, start: pixel.start, end: pixel.end, thin: true}
}

export function describeState({state, start, end, thin}, details, step) {
  const spent = [RUNNING, PREEMPTED, BLOCKED].filter((each) => details?.spent?.[each] > 0)
    .map((each) => [NAMES[each].replace(/./, (first) => first.toUpperCase()), formatTime(details.spent[each])])
  const facts = thin
    ? [["Pixel at", formatTime(start, step)], ...spent]
    : [["Start", formatTime(start, Math.min(step, (end - start) / 1000))], ["Duration", formatTime(end - start)]]
  return {name: NAMES[state], colour: FIRST_COLOUR + state, basis: "exact", facts, remark: REMARKS[state]}
}
