// Moving about the timeline and picking slices, with wheel, pointer, keys and buttons.

import {choices} from "./choices.js"
import {byId} from "./dom.js"
import {Flight} from "./flight.js"
import {endOf} from "./links.js"

const KEYS = {KeyW: [-1, 0], KeyS: [1, 0], KeyA: [0, -1], KeyD: [0, 1]}  // Zoom and pan, by place on the keyboard.
const KEY_ZOOM = 3.2, KEY_PAN = 1.1  // Powers of e, and windows, in a second.
const TAP = 0.09  // The seconds' worth that even the shortest key press moves.
const WHEEL_ZOOM = 0.0022, PINCH_ZOOM = 0.01  // Powers of e for each pixel.
const EASING = 0.045  // Seconds in which all but 1/e of a movement is made.
const SNUG = 0.05, ROOMY = 0.5  // The margin around what is fitted, and around what is revealed, as shares of it.
const DOUBLE_CLICK = 300  // ms
const DRAWER = 270  // The most pixels that the details take from the foot of the timeline.
const SAMPLED = 1  // A slice's style, as in painters/flame.js.

const isTyping = (event) =>
  event.composedPath()[0].matches?.("input:not([type=checkbox], [type=radio]), textarea, select")

/** Makes a letter press a button that switches something. */
export function onLetter(letter, button) {
  addEventListener("keydown", (event) => {
    const plain = !(event.ctrlKey || event.metaKey || event.altKey || event.repeat || isTyping(event) || byId("help").open)
    if (plain && event.key.toLowerCase() === letter) button.click()
  })
}

/** The call, run of samples or mark that a painter found; or null. */
export function sliceOf(found) {
  const {row: {thread}, target: {region, mark, time, level, start, end, style}} = found ?? {row: {}, target: {}}
  if (mark !== undefined) return {thread, depth: 0, region: mark, start: time, end: time, mark: true}
  return region === undefined ? null : {thread, depth: level, region, start, end, sampled: style === SAMPLED}
}

/** The keys that work with or without a timeline. */
export function listenToPageKeys(state) {
  addEventListener("keydown", (event) => {
    if (isTyping(event) || event.ctrlKey || event.metaKey || event.altKey || byId("help").open) return
    if (event.key === "?") byId("help").showModal()
    if (event.key !== "Escape") return
    if (state.call !== null) return state.set("call", null)
    if (state.selection !== null) return state.set("selection", null)
    state.set("search", "")
    state.set("peak", null)
    state.set("highlight", null)
    if (state.threads.size) state.set("threads", new Set())
  })
}

/** Spreads each movement over a few frames, so that the eye can follow it. */
class Glide {
  held = new Set()
  anchor = 0.5
  #zoom = 0
  #pan = 0
  #last = null

  constructor(state) {
    this.state = state
  }

  add(zoom, pan) {
    this.#zoom += zoom
    this.#pan += pan
    if (this.#last !== null) return
    this.#last = performance.now() - 16
    byId("timeline").dataset.moving = ""
    requestAnimationFrame(() => this.#step())
  }

  stop() {
    this.#zoom = this.#pan = 0
  }

  #step() {
    const now = performance.now()
    const seconds = Math.min((now - this.#last) / 1000, 0.1)
    this.#last = now
    for (const key of this.held) this.add(KEYS[key][0] * KEY_ZOOM * seconds, KEYS[key][1] * KEY_PAN * seconds)
    const done = this.held.size === 0 && Math.abs(this.#zoom) + Math.abs(this.#pan) < 0.004
    const share = done ? 1 : 1 - Math.exp(-seconds / EASING)
    if (this.#zoom) this.state.zoom(Math.exp(this.#zoom * share), this.anchor)
    if (this.#pan) this.state.pan(this.#pan * share)
    this.#zoom *= 1 - share
    this.#pan *= 1 - share
    if (done) {
      this.#last = null
      delete byId("timeline").dataset.moving
    } else {
      requestAnimationFrame(() => this.#step())
    }
  }
}

export function listenToGestures(state, timeline) {
  const {canvas, scroller} = timeline
  const glide = new Glide(state)
  const fraction = (event) => (event.clientX - canvas.getBoundingClientRect().left) / timeline.width
  const flight = new Flight(state)
  const fly = (range, margin) => {
    glide.stop()
    flight.fit(range, margin)
  }
  const showAll = () => fly({start: 0, end: state.duration}, 0)

  let latest = "selection"  // Of a range and a call, F fits the one that was selected last.
  for (const field of ["selection", "call"]) state.on([field], () => latest = field)
  const fitSelection = () => {
    const chosen = state[latest] ?? state.selection ?? state.call
    if (chosen === null) return
    fly(chosen, SNUG)
    if (chosen === state.call) timeline.scrollTo(chosen)
  }
  state.on(["reveal"], () => {
    fly(state.call, ROOMY)
    timeline.scrollTo(state.call)
  })

  state.on(["visit"], () => {
    const {start, end, thread, row: id} = state.visited, {layout} = timeline
    if (start !== undefined) fly({start, end}, 0)
    const row = layout.processes.flatMap(({rows}) => rows).find((each) => each.id === (id ?? `flame ${thread}`))
    if (row) timeline.visitRow(row)
  })
  /** Where a recording is being followed, a zoom that names no place keeps its growing end in sight. */
  const zoomStep = (zoom) => {
    glide.anchor = state.trailing ? 1 : 0.5
    glide.add(zoom, 0)
  }

  const wheel = (event) => {
    event.preventDefault()
    const pixels = [1, 30, timeline.height][event.deltaMode]
    const across = event.deltaX * pixels, down = event.deltaY * pixels
    glide.anchor = fraction(event)
    if (event.shiftKey) scroller.scrollTop += down || across
    else if (Math.abs(across) > Math.abs(down)) state.pan(across / timeline.width)
    // A pinch comes as small steps with Ctrl held.
    else glide.add(down * (event.ctrlKey && Math.abs(down) < 50 ? PINCH_ZOOM : WHEEL_ZOOM), 0)
  }
  for (const target of [canvas, byId("ruler")]) target.addEventListener("wheel", wheel, {passive: false})

  let grip = null, picking = null
  canvas.addEventListener("pointerdown", (event) => {
    clearTimeout(picking)
    if (event.button !== 0 || event.shiftKey) return
    grip = {x: event.clientX, y: event.clientY, scrollTop: scroller.scrollTop}
    canvas.setPointerCapture(event.pointerId)
  })
  canvas.addEventListener("pointermove", (event) => {
    glide.anchor = Math.min(Math.max(fraction(event), 0), 1)
    if (grip === null) return
    if (Math.hypot(event.clientX - grip.x, event.clientY - grip.y) > 3) canvas.classList.add("dragging")
    if (!canvas.classList.contains("dragging")) return
    state.pan((grip.x - event.clientX) / timeline.width)
    scroller.scrollTop = grip.scrollTop + grip.y - event.clientY
    grip.x = event.clientX
  })
  canvas.addEventListener("pointerup", (event) => {
    if (grip === null || canvas.classList.contains("dragging")) return
    const arrow = timeline.findArrow(event.offsetX, event.offsetY), found = timeline.find(event.offsetX, event.offsetY)
    if (found?.target.process && !arrow) {
      choices.openOnly(found.target.process)
      return timeline.rearrange()
    }
    const pick = () => arrow ? timeline.visitEnd({...endOf(arrow.link, true), staying: true}) : state.set("call", sliceOf(found))
    // A drawer that opened under the pointer at once would take the second half of a double click.
    const covered = state.call === null && event.offsetY > timeline.height - DRAWER
    if (covered) picking = setTimeout(pick, DOUBLE_CLICK)
    else pick()
  })
  canvas.addEventListener("lostpointercapture", () => {
    grip = null
    canvas.classList.remove("dragging")
    timeline.repaint()
  })
  canvas.addEventListener("dblclick", (event) => {
    const found = timeline.find(event.offsetX, event.offsetY), slice = sliceOf(found)
    if (slice && found.target.thin) {
      clearTimeout(picking)
      state.reveal({...slice, rough: true})
    } else if (found) {
      fly(found.target, SNUG)
    }
  })

  addEventListener("keydown", (event) => {
    if (event.altKey || byId("help").open) return
    const modified = event.ctrlKey || event.metaKey
    if (modified ? event.key === "f" : event.key === "/" && !isTyping(event)) {
      event.preventDefault()
      byId("search").focus()
      byId("search").select()
    }
    if (modified || isTyping(event)) return
    if (event.code in KEYS) {
      if (glide.held.has(event.code)) return
      glide.held.add(event.code)
      if (state.trailing && !canvas.matches(":hover")) glide.anchor = 1
      glide.add(KEYS[event.code][0] * KEY_ZOOM * TAP, KEYS[event.code][1] * KEY_PAN * TAP)
    } else if (["+", "=", "-"].includes(event.key)) {
      zoomStep(event.key === "-" ? Math.LN2 : -Math.LN2)
    } else if (event.key === "0") {
      showAll()
    } else if (event.key.toLowerCase() === "f") {
      fitSelection()
    }
  })
  addEventListener("keyup", (event) => glide.held.delete(event.code))
  addEventListener("blur", () => glide.held.clear())

  byId("zoom-in").addEventListener("click", () => zoomStep(-Math.LN2))
  byId("zoom-out").addEventListener("click", () => zoomStep(Math.LN2))
  byId("zoom-all").addEventListener("click", showAll)
  byId("fit-range").addEventListener("click", () => fly(state.selection, SNUG))
  byId("fit-call").addEventListener("click", () => fly(state.call, SNUG))
  scroller.focus({focusVisible: false})
}
