// Paints what timeline/rows/counters.py and rates.py draw: a value for each pixel, on a scale that fits them.

import {css, mix} from "../theme.js"
import {formatTime} from "../time.js"
import {LEVEL} from "./sizes.js"
import {pixelAt} from "./states.js"

export const HEAD = 4

const HEIGHT = 2 * LEVEL - 1
const COLOUR = 17  // Of the style sheet's --region-N.
const PREFIXES = ["", "k", "M", "G", "T", "P"]

const digits = (value, count) => value.toLocaleString("en-US", {maximumSignificantDigits: count})

/** Bytes and rates get a prefix. A plain level keeps all its digits, since the program chose them. */
function formatValue(value, {unit, rate}) {
  const named = unit === "bytes" ? "B" : unit === "count" ? "" : unit
  const size = Math.abs(value)
  if (size >= 1e18 || (size > 0 && size < 1e-6)) return `${value.toExponential(3)} ${named}${rate ? "/s" : ""}`.trim()
  if (!rate && unit !== "bytes") return `${digits(value, 15)} ${named}`.trim()
  const power = Math.min(Math.max(Math.floor(Math.log10(+size.toPrecision(4)) / 3), 0), PREFIXES.length - 1)
  return `${digits(value / 1000 ** power, 4)} ${PREFIXES[power]}${named}${rate ? "/s" : ""}`
}

/** The next round number, away from zero. */
function rounded(value) {
  if (value === 0) return 0
  const power = 10 ** Math.floor(Math.log10(Math.abs(value)))
  const round = Math.sign(value) * power * [1, 1.5, 2, 3, 4, 5, 6, 8, 10].find((each) => each * power >= Math.abs(value) * 0.9999)
  return Number.isFinite(round) ? round : value
}

function scaleOf({values, low = values, high = values}) {
  let least = 0, most = 0
  for (let column = 0; column < values.length; column++) {
    if (low[column] < least) least = low[column]
    if (high[column] > most) most = high[column]
  }
  return [rounded(least), rounded(most)]
}

export function paint(context, drawing, top, scene, hovered) {
  const {values, low = values, high = values, window} = drawing
  const {colours} = scene
  const [least, most] = drawing.scale ??= scaleOf(drawing)
  const y = (value) => top + HEAD + Math.round((most / 2 - value / 2) / (most / 2 - least / 2) * HEIGHT || (most === least) * HEIGHT)
  const origin = scene.x(window.start), scale = (scene.x(window.end) - origin) / values.length
  const edge = (column) => Math.round(Math.min(Math.max(origin + column * scale, -2), scene.width + 2))
  const area = new Path2D(), line = new Path2D(), zero = y(0)
  for (let column = 0; column < values.length; column++) {
    const left = edge(column), width = edge(column + 1) - left
    if (Number.isNaN(values[column]) || left < -1 - width || left > scene.width) continue
    const level = y(values[column]), before = Number.isNaN(values[column - 1] ?? NaN) ? level : y(values[column - 1])
    const upper = Math.min(y(high[column]), before), lower = Math.max(y(low[column]), before)
    area.rect(left, Math.min(level, zero), width, Math.abs(zero - level))
    line.rect(left, level, width, 1)
    if (lower > upper) line.rect(left, upper, 1, lower - upper + 1)
  }
  context.fillStyle = css(mix(colours.curve, colours.surface, drawing.basis === "sampled" ? 0.88 : 0.72))
  context.fill(area)
  context.fillStyle = css(colours.curve)
  context.fill(line)

  context.font = `${drawing.basis === "exact" ? "" : "italic "}10px ${colours.family}`
  for (const [value, baseline] of [[most, top + HEAD + 9], ...(least < 0 ? [[least, top + HEAD + HEIGHT - 2]] : [])]) {
    const text = formatValue(value, drawing) + (drawing.basis === "sampled" ? ", sampled" : "")
    context.fillStyle = `rgb(${colours.surface.join(" ")} / 0.8)`
    context.fillRect(2, baseline - 10, context.measureText(text).width + 6, 13)
    context.fillStyle = css(colours.faint)
    context.fillText(text, 5, baseline)
  }
  if (hovered !== null) {
    context.fillStyle = css(colours.text)
    context.fillRect(Math.round(scene.x(hovered.start)) - 2, y(hovered.value) - 2, 5, 5)
  }
}

export function find({values, low = values, high = values, readings, window, name, unit, rate, basis}, time) {
  const pixel = pixelAt(window, time)
  if (!pixel || Number.isNaN(values[pixel.column])) return null
  const {column, start, end} = pixel
  const figures = {value: values[column], low: low[column], high: high[column], reading: readings?.[column] ?? NaN}
  return {name, unit, rate, basis, level: 0, start, end, ...figures}
}

export function describe(target, _, step) {
  const {name, rate, basis, start, value, low, high, reading} = target
  const facts = [["At", formatTime(start, step)], [rate ? "Rate" : "Value", formatValue(value, target)]]
  if (!Number.isNaN(reading)) facts.push(["Reading", formatValue(reading, {unit: target.unit})])
  if (low < high) facts.push(["In this pixel", `${formatValue(low, target)} to ${formatValue(high, target)}`])
  const remark = rate && `The mean between ${basis === "sampled" ? "samples" : "readings"}.`
  return {name, colour: COLOUR, basis, facts, remark}
}
