// Paints what timeline/rows/marks.py draws: a diamond for each mark, with its name where there is space.

import {css} from "../theme.js"
import {formatTime} from "../time.js"
import {fitted} from "./flame.js"
import {LEVEL} from "./sizes.js"

export const HEAD = 2

const RADIUS = 5

export function paint(context, {times, entries, palette}, top, scene, hovered) {
  const {colours} = scene
  const y = top + HEAD + LEVEL / 2
  context.font = `11px ${colours.family}`
  let painted = -Infinity
  for (const [index, time] of times.entries()) {
    const x = Math.round(scene.x(time)), [, name, colour] = palette[entries[index]]
    if (x < -RADIUS || x > scene.width + RADIUS) continue
    const space = Math.min(index + 1 < times.length ? scene.x(times[index + 1]) : Infinity, scene.width) - x - 16
    if (space > 16) {
      context.fillStyle = css(colours.text)
      context.fillText(fitted(context, name, space), x + RADIUS + 4, y + 4, space)
    }
    const chosen = hovered?.time === time
    if (x - painted < RADIUS && !chosen) continue  // Closer diamonds would merge into their outlines.
    painted = x
    context.beginPath()
    for (const [across, down] of [[0, -1], [1, 0], [0, 1], [-1, 0]]) context.lineTo(x + across * RADIUS, y + down * RADIUS)
    context.closePath()
    context.fillStyle = css(chosen ? colours.text : colours.regions[colour])
    context.strokeStyle = css(colours.faint)
    context.fill()
    context.stroke()
  }
}

export function find({times, entries, palette, window}, time) {
  const step = (window.end - window.start) / window.width
  let nearest = -1, distance = (RADIUS + 1) * step
  for (const [index, each] of times.entries()) {
    if (Math.abs(each - time) < distance) [nearest, distance] = [index, Math.abs(each - time)]
  }
  if (nearest < 0) return null
  const [mark, name, colour] = palette[entries[nearest]], at = times[nearest]
  return {mark, name, colour, level: 0, time: at, start: Math.max(at - step / 2, 0), end: at + Math.max(step / 2, 1)}
}

export function describe({name, colour, time}, details, step) {
  const crowd = details?.count > 1 && `${details.count.toLocaleString("en-US")} marks lie in this pixel.`
  const facts = [["Mark at", formatTime(time, Math.min(step, time / 1000))]]
  return {name: details?.name ?? name, colour, basis: "exact", facts, remark: crowd}
}
