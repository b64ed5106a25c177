// What one tab is looking at. Every part of the page changes it, and follows it, only through here.

const NARROWEST = 10  // ns

export class State {
  #listeners = []
  #held = null  // The topics that wait for the end of `together`.
  /** The fields of the address by name, each with its `write` and `read`. */
  remembered = new Map()

  constructor(duration) {
    this.duration = Math.max(duration, 1)
    this.start = 0
    this.end = this.duration
    this.metric = null
    this.unfold = false  // Whether inlined functions and those of system headers keep their own samples.
    this.byKind = false  // Whether the timeline is coloured by the kind of time, and not by function.
    this.threads = new Set()  // Those that the panels sum; empty for all.
    this.highlight = null  // A region.
    this.selection = null  // {start, end} in whole ns. The panels sum it in place of the window.
    this.call = null  // {thread, start, end, depth, region}: the slice whose details are shown.
    this.path = null  // The critical path that is lit: see path.js.
    this.peak = null  // {id, time}: the row whose peak is marked.
    this.visited = null  // Where the timeline was last sent: see `visit`.
    this.search = ""
    this.following = true  // Whether the window keeps to the end of a trace that grows.
    this.renumber = null  // From a region of the last edition to that of this one, if they differ.
  }

  /** Call `listener` after a change to any of `topics`: "window", "reveal", "visit", "address", the name of a field,
      or "edition", when the trace has grown and the outline is new. */
  on(topics, listener) {
    this.#listeners.push([topics, listener])
  }

  #announce(topic) {
    if (this.#held !== null) return void this.#held.add(topic)
    for (const [topics, listener] of this.#listeners) if (topics.includes(topic)) listener()
  }

  /** Make the changes of a new edition, and only then announce them, "edition" first. */
  together(change) {
    const held = this.#held = new Set(["edition", "address"])
    change()
    this.#held = null
    for (const topic of held) this.#announce(topic)
  }

  /** The trace has a new length. A window that follows stays whole, or keeps its span. */
  grow(duration) {
    const {following, start, span} = this, whole = span >= this.duration
    this.duration = Math.max(duration, 1)
    if (whole) this.show(0, this.duration)
    else if (following) this.follow()
    else if (start + span > this.duration) this.show(start, start + span)
    this.following = whole || following
  }

  /** Whether a recording is in progress, and the window keeps to its end. */
  get trailing() {
    return this.following && document.body.classList.contains("live")
  }

  follow() {
    this.show(this.duration - this.span, this.duration)
    this.set("following", true)
  }

  set(field, value) {
    if (this[field] === value) return
    this[field] = value
    this.#announce(field)
  }

  /** Keep a field in the address. `write()` gives its text, or null to leave it out. `read(text or null)` is
      called now, and whenever the user changes the address. */
  remember(name, field) {
    this.remembered.set(name, field)
    field.read(new URLSearchParams(location.hash.slice(1)).get(name))
  }

  /** Say that a remembered field has a new value. */
  changed(name) {
    if (this.remembered.has(name)) this.#announce("address")
  }

  /** Select a call, fly to it and scroll to it. */
  reveal(call) {
    // A sample, or a pixel of thin calls, is flown to once the server has said what it is.
    this.set("call", {...call, ...call.rough && {revealing: true}})
    if (!call.rough) this.#announce("reveal")
  }

  /** Fly to `start` and `end`, and scroll to a `thread` or to the `row` with an id, as far as these are given. */
  visit(place) {
    this.visited = place
    this.#announce("visit")
  }

  /** Profile a thread alone, or no longer; or with `adding`, beside the others. */
  chooseThread(thread, adding) {
    const threads = new Set(adding || (this.threads.size === 1 && this.threads.has(thread)) ? this.threads : [])
    if (!threads.delete(thread)) threads.add(thread)
    this.set("threads", threads)
  }

  get span() {
    return this.end - this.start
  }

  /** What the panels sum, as `timeloom profile` takes it: the selected range, or else the window. */
  get range() {
    return this.selection === null ? this.window : {...this.selection}
  }

  /** In whole ns; nulls for the whole trace. */
  get window() {
    if (this.span >= this.duration) return {start: null, end: null}
    return {start: Math.round(this.start), end: Math.round(this.end)}
  }

  #allowed(span) {
    return Math.min(Math.max(span, NARROWEST), this.duration)
  }

  show(start, end) {
    if (!Number.isFinite(start + end)) return
    const span = this.#allowed(end - start)
    start = Math.min(Math.max(start, 0), this.duration - span)
    if (start === this.start && start + span === this.end) return
    this.start = start
    this.end = start + span
    this.following = this.end >= this.duration - 1
    this.#announce("window")
  }

  /** The time at `anchor`, a fraction of the width, stays where it is. */
  zoom(factor, anchor) {
    const span = this.#allowed(this.span * factor)
    const start = this.start + (this.span - span) * anchor
    this.show(start, start + span)
  }

  pan(fraction) {
    this.show(this.start + this.span * fraction, this.end + this.span * fraction)
  }
}
