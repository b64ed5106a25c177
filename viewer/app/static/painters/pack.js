// Paints a row of packing.js: a box for each process. Its drawing is made here, and not by the server.

import {css, mix} from "../theme.js"
import {formatTime} from "../time.js"
import {fitted} from "./flame.js"
import {LEVEL} from "./sizes.js"

export const HEAD = 4

const LABELLED = 26

export function paint(context, {lines, muted}, top, scene, hovered) {
  const {colours, width, height} = scene
  const edge = (time) => Math.round(Math.min(Math.max(scene.x(time), -2), width + 2))
  context.font = `11px ${colours.family}`
  context.strokeStyle = css(colours.text)
  lines.forEach((line, level) => {
    const y = top + HEAD + level * LEVEL
    for (const {start, end, colour, title, subject, token} of y + LEVEL < 0 || y > height ? [] : line) {
      const left = edge(start), right = edge(end), size = Math.max(right - left - 1, 1)
      if (right < 0 || left > width) continue
      context.fillStyle = css(mix(colours.regions[colour], colours.surface, muted ? 0.6 : 0))
      context.fillRect(left, y, size, LEVEL - 1)
      if (hovered?.process === token) context.strokeRect(left + 0.5, y + 0.5, size - 1, LEVEL - 2)
      const from = Math.max(left, 0) + 4, space = Math.min(right, width) - from - 4
      if (space + 8 < LABELLED) continue
      // What it works on tells it from its neighbours, and its colour says which program it is.
      const text = fitted(context, title, space) === title ? title : fitted(context, subject, space)
      context.fillStyle = css(muted ? colours.text : colours.sliceText)
      context.fillText(text, from, y + 12, space)
    }
  })
}

export function find({lines}, time, level, step) {
  const found = lines[level]?.find(({start, end}) => start - step <= time && time <= end + step)
  if (!found) return null
  const {token, title, colour, start, end, facts, work, pid} = found
  return {process: token, name: `${title} (pid ${pid})`, colour, level, start, end, facts, work}
}

export function describe({name, colour, start, end, facts, work}) {
  const cpu = work > 0 ? [["CPU time", `≈ ${formatTime(work, work / 10)}`]] : []
  return {name, colour, basis: "exact", facts: [...facts, ...cpu], remark: "Click to see its threads."}
}
