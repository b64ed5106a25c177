// The timeline. Each frame repaints the last drawings, stretched to the present window, so moving never
// waits for the server; fresh drawings of the rows on screen replace them as they come.

import {numbers} from "./address.js"
import {byId, freshContext} from "./dom.js"
import {Gutter} from "./gutter.js"
import {showFailure} from "./header.js"
import {isRow} from "./layout.js"
import {LEVEL, levelTop, showsLevel} from "./painters/sizes.js"
import {css} from "./theme.js"
import {ticks} from "./time.js"

// Asked for beyond the edges of the screen, so that a pan or a scroll uncovers something.
const SIDE_MARGIN = 0.15
const END_MARGIN = 120
const FLASH = 1200  // ms for which the name of a row that was gone to stands out.

export class Timeline {
  #drawings = new Map()
  #asked = ""
  #frame = null
  #visited = null
  /** Called after each paint. */
  onPaint = () => {}
  /** Called after the user has rearranged the rows. */
  onArranged = () => {}
  /** Goes to the peak of a curve's row. */
  visitPeak = () => {}
  /** Goes to one end of a link. */
  visitEnd = () => {}
  /** What is under the pointer: {row, target}, or an arrow's {link, content}. */
  hovered = null
  /** Each is called with (context, scene, rows on screen), to paint over the rows. */
  overlays = []
  /** The arrow at a point of the canvas, or null. */
  findArrow = () => null
  /** The timeline is busy while any of these is. */
  channels = []
  /** What was last asked for: the window and the items on screen, with their margins. */
  viewport = null

  constructor(state, layout, theme, openChannel) {
    Object.assign(this, {state, layout, theme})
    this.canvas = byId("chart")
    this.scroller = byId("scroller")
    this.gutter = new Gutter(byId("gutter"), state, () => this.rearrange(), (row) => this.visitPeak(row))
    this.channel = openChannel("timeline", (answer, {rows, ...window}) => {
      this.#drawings = new Map(rows.map(({kind, key, first, last}, index) =>
        [`${kind} ${key}`, {...answer.drawings[index], window, first, last}]))
      this.repaint()
    }, (sentence) => {
      showFailure(sentence)
      this.#drawings = new Map()
      this.repaint()
    })
    this.channels.push(this.channel)
    const showRows = () => {
      byId("no-rows").hidden = layout.items.length > 0
      byId("extent").hidden = layout.items.length === 0
    }
    showRows()
    state.on(["edition"], () => {
      this.#asked = ""
      layout.update()
      showRows()
      this.#resize()
    })
    state.on(["window", "metric", "byKind"], () => this.#moved())
    state.on(["threads", "highlight"], () => this.repaint())
    this.scroller.addEventListener("scroll", () => this.#moved())
    new ResizeObserver(() => this.#resize()).observe(this.scroller)
    this.rearrange()
    state.remember("scroll", {
      write: () => this.scroller.scrollTop >= 1 ? `${Math.round(this.scroller.scrollTop)}` : null,
      read: (text) => {
        if (text === null) return
        this.rearrange()  // The same address may have folded or unfolded rows.
        this.scroller.scrollTop = numbers(text)[0] ?? 0
      },
    })
    this.scroller.addEventListener("scroll", () => state.changed("scroll"))
  }

  #arrange() {
    // With the drawer shut, so that lanes do not shrink when it opens.
    this.layout.room = byId("history").clientHeight - (byId("timeline").clientHeight - this.scroller.clientHeight)
    this.layout.kept = this.state.call
    this.layout.arrange()
    this.#resize()
  }

  rearrange() {
    this.#arrange()
    this.onArranged()
  }

  /** Rearrange, and keep in its place the row that the user is looking at. */
  refit() {
    const {layout, scroller, state} = this, {scrollTop} = scroller
    const onScreen = layout.between(scrollTop, scrollTop + this.height)
    const anchor = [state.call && layout.standIn(state.call.thread), this.#visited, this.hovered?.row, scrollTop > 0 && onScreen[0]]
      .find((item) => onScreen.includes(item))
    const before = anchor?.top
    this.#arrange()
    if (layout.items.includes(anchor)) scroller.scrollTop = scrollTop + anchor.top - before
  }

  drawingOf(row) {
    return row?.drawing ?? this.#drawings.get(row?.id)
  }

  /** Unfold whatever hides a row, bring it into sight and make its name stand out. */
  visitRow(row) {
    this.layout.unhide(row)
    this.rearrange()
    const {scrollTop} = this.scroller
    if (row.top < scrollTop || row.top + row.height > scrollTop + this.height) this.scroller.scrollTop = row.top - 2 * LEVEL
    this.#visited = row
    this.gutter.flash(row, FLASH)
    this.repaint()
  }

  /** The top and height of a call's line, if one of `items` shows it. */
  placeOf({thread, depth, mark}, items = this.layout.items) {
    const row = items.find((item) => item.thread === thread && item.role === (mark ? "marks" : "thread"))
    if (row?.kind === "compact") return row
    return row && showsLevel(row, depth) ? {top: levelTop(row, depth), height: LEVEL} : null
  }

  /** Unfold whatever hides a call, and bring its line to the middle unless it is well in sight. */
  scrollTo(call) {
    this.layout.kept = this.state.call
    const unfolded = this.layout.reveal(call.thread, call.depth)
    this.#resize()
    this.onArranged()
    const y = this.placeOf(call)?.top ?? unfolded, {scrollTop} = this.scroller
    if (y === null || (y >= scrollTop + LEVEL && y + 2 * LEVEL <= scrollTop + this.height)) return
    this.scroller.scrollTop = y - this.height / 2
  }

  /** Scroll no more than it takes to see a call's line, as when the drawer has opened over it. */
  keepInSight(call) {
    if (this.placeOf(call)) this.#resize()
    else this.refit()
    const y = this.placeOf(call)?.top
    if (y === undefined) return
    this.scroller.scrollTop = Math.min(Math.max(this.scroller.scrollTop, y + 2 * LEVEL - this.height), y)
  }

  #resize() {
    const {clientHeight, clientWidth, offsetWidth} = this.scroller
    byId("stage").style.height = `${clientHeight}px`
    byId("extent").style.height = `${Math.max(this.layout.height, clientHeight)}px`
    this.width = Math.max(this.canvas.clientWidth, 1)
    this.height = clientHeight
    byId("timeline").style.setProperty("--chart-width", `${this.width}px`)
    byId("timeline").style.setProperty("--scrollbar", `${offsetWidth - clientWidth}px`)
    this.#moved()
  }

  #moved() {
    this.#ask()
    this.repaint()
  }

  #ask() {
    const {state} = this
    const step = state.span / this.width
    // Pixels keep their times during a pan, so that thin slices do not shimmer.
    const snapped = (time) => Math.round(time / step) * step
    const start = Math.floor(Math.max(snapped(state.start - state.span * SIDE_MARGIN), 0))
    const end = Math.ceil(snapped(Math.min(state.end + state.span * SIDE_MARGIN, state.duration)))
    const top = this.scroller.scrollTop - END_MARGIN
    const bottom = top + this.height + 2 * END_MARGIN
    const items = this.layout.between(top, bottom)
    const rows = items.filter((item) => isRow(item) && !item.drawing).map((row) => {
      const level = (y) => row.skip + Math.min(Math.max(Math.floor((y - row.top) / LEVEL), 0), row.shown)
      return {kind: row.kind, key: row.key, first: level(top), last: level(bottom + LEVEL)}
    })
    const question = {start, end, width: Math.round((end - start) / step), metric: state.metric, by_kind: state.byKind, rows}
    this.viewport = {...question, items}
    const text = JSON.stringify(question)
    if (text === this.#asked) return
    this.#asked = text
    this.channel.ask(question)
  }

  repaint() {
    byId("timeline").ariaBusy = true
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null
      this.#paint()
      byId("timeline").ariaBusy = this.channels.some((channel) => channel.busy)
      this.onPaint()
    })
  }

  /** What a painter needs to know about the screen. */
  #scene() {
    const {start, span, highlight} = this.state
    const scale = this.width / span
    const {width, height} = this
    return {width, height, highlight, colours: this.theme.colours, x: (time) => (time - start) * scale}
  }

  #paint() {
    const scene = this.#scene()
    const {colours, width, height} = scene
    const scrollTop = Math.round(this.scroller.scrollTop)
    const items = this.layout.between(scrollTop, scrollTop + height)
    const {origin, marks} = ticks(this.state.start, this.state.end, width)
    this.gutter.show(items, scrollTop)
    this.#paintRuler(scene, origin, marks)

    const context = freshContext(this.canvas)
    context.fillStyle = css(colours.grid)
    for (const {time} of marks) context.fillRect(Math.round(scene.x(time)), 0, 1, height)
    for (const row of items.filter(isRow)) {
      const top = row.top - scrollTop
      context.fillStyle = css(colours.line)
      context.fillRect(0, top + row.height - 1, width, 1)
      const drawing = this.drawingOf(row)
      if (drawing === undefined) continue
      context.save()
      context.beginPath()
      context.rect(0, top, width, row.painter.HEAD + row.shown * LEVEL)
      context.clip()
      row.painter.paint(context, drawing, top, scene, this.hovered?.row === row ? this.hovered.target : null, row.skip)
      context.restore()
    }
    const overlay = freshContext(byId("overlay"))
    for (const paint of this.overlays) paint(overlay, {...scene, scrollTop}, items.filter(isRow))
  }

  #paintRuler({x, colours, width}, origin, marks) {
    byId("origin").textContent = origin
    const context = freshContext(byId("ruler"))
    context.font = `11px ${colours.family}`
    for (const {time, text} of marks) {
      const left = Math.round(x(time))
      context.fillStyle = css(colours.mute)
      context.fillRect(left, 6, 1, 18)
      context.fillStyle = css(colours.faint)
      if (left + 5 + context.measureText(text).width < width) context.fillText(text, left + 5, 16)
    }
  }

  /** The row at a point of the canvas, and what its painter finds there; or null. */
  find(x, y) {
    y += Math.round(this.scroller.scrollTop)
    const [row] = this.layout.between(y, y + 1)
    const drawing = this.drawingOf(row), step = this.state.span / this.width
    const line = drawing && Math.floor((y - row.top - row.painter.HEAD) / LEVEL)
    if (!drawing || line >= row.shown) return null
    const target = row.painter.find(drawing, this.state.start + x * step, line < 0 ? line : line + row.skip, step)
    return target && {row, target}
  }
}
