// Paints what timeline/rows/compact.py draws. The row has no levels: all of it is head.

import {css} from "../theme.js"
import {SAMPLED, describe as describeSlice, fitted, sliceInk} from "./flame.js"
import {NAMES, eachRun, findState, paintStates, pixelAt} from "./states.js"

export const HEAD = 13

const STRIP = 3
const LABELLED = 40

export function paint(context, drawing, top, scene) {
  const {cells, palette, states, window} = drawing
  const {colours} = scene
  const height = states ? HEAD - STRIP : HEAD
  if (states && palette.length === 0) return paintStates(context, drawing, top + 3, 7, scene)
  if (states) paintStates(context, drawing, top + height, STRIP, scene)
  if (drawing.inks?.colours !== colours || drawing.inks.highlight !== scene.highlight) {
    drawing.inks = {...scene, entries: palette.map((entry) => sliceInk(context, entry, scene))}
  }
  eachRun(cells, window, scene, (cell, left, right) => {
    const [, style, name, , thin] = palette[cell - 1], ink = drawing.inks.entries[cell - 1]
    context.fillStyle = thin ? css(ink.thin) : ink.fill
    context.fillRect(left, top, right - left, height)
    if (right - left < LABELLED) return
    const start = Math.max(left, 0) + 3, space = right - start - 3
    context.font = `${style === SAMPLED ? "italic " : ""}9px ${colours.family}`
    context.fillStyle = ink.text
    context.fillText(fitted(context, name, space), start, top + height / 2 + 3, space)
  })
}

export function find(drawing, time) {
  const pixel = pixelAt(drawing.window, time)
  if (!pixel || !drawing.cells[pixel.column]) return findState(drawing, time)
  const [region, style, name, colour, crowded] = drawing.palette[drawing.cells[pixel.column] - 1]
  const {column, start, end} = pixel
  const during = NAMES[drawing.states?.cells[column] - 1]
  return {region, style, name, colour, level: drawing.depths[column], start, end, thin: true, alone: !crowded, during}
}

export function describe(target, details, step) {
  const content = describeSlice(target, details, step)
  if (target.during) content.facts.push(["State here", target.during])
  return content
}
