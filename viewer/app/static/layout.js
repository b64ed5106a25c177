// Where each heading and each row lies, from the top of the scrolled content.
// An item's `role` is "host", "process" or "note" for a heading, and "thread", "marks" or "curve" for a row.

import {choices, matcher} from "./choices.js"
import {counted, grouped} from "./dom.js"
import {legendOf} from "./legend.js"

export const LEVEL = 18  // Pixels in a line of a row.
const HEADING = 26
const FOOT = 5
const ROLES = {flame: "thread", marks: "marks", counter: "curve", rate: "curve"}

const note = (title) => ({role: "note", title, detail: "", rows: []})
const threadsOf = (rows) => rows.filter((row) => row.role === "thread")

export class Layout {
  /** Headings and rows that are not folded or filtered away, in order. */
  items = []
  height = 0
  #threads = new Map()
  #listed = ""
  #standIns = null
  #pinnedNote = note("Pinned")
  #restNote = note("Not pinned")
  #noMatch = note("No thread matches the filter")

  constructor(outline, painters) {
    Object.assign(this, {outline, painters})
    this.update()
  }

  /** Call after a change to the outline. Items are kept if it has the same rows, and their labels with them. */
  update() {
    const {outline, painters} = this, listed = JSON.stringify([outline.threads, outline.processes])
    if (listed === this.#listed) return this.arrange()
    this.#listed = listed
    this.#threads.clear()
    const names = [...new Set(outline.processes.map((process) => process.host))]
    const hosts = new Map(names.map((name, index) =>
      [name, {role: "host", token: `h${index}`, title: name || "unnamed host", rows: [], processes: []}]))
    this.hosts = [...hosts.values()]
    this.processes = outline.processes.map(({host, pid, label, rank, status, facts, rows}, index) => {
      const process = {
        role: "process", token: `p${index}`, title: label || "process", host: hosts.get(host), pid, rank, status, facts,
      }
      process.rows = rows.map(([kind, key, thread, levels, usual, title, states]) => {
        const [name, tid, , lane, alone] = outline.threads[thread], role = ROLES[kind]
        const row = {
          id: `${kind} ${key}`, kind, key, thread, levels, usual, role, process, alone,
          token: role === "curve" ? `c${key}` : `t${thread}`, who: {name, tid, lane, pid, rank, host, label},
          painter: states ? painters[kind].withStates : painters[kind],
          title: title || name || (lane ? "lane" : "thread"), detail: `${kind === "counter" ? pid : lane ?? tid}`,
          legend: legendOf(role, states),
        }
        if (role === "thread") this.#threads.set(thread, row)
        return row
      })
      // A process's counters are stored with its main thread, which need not be its first with a row.
      process.rows.sort((one, other) => (other.kind === "counter") - (one.kind === "counter"))
      process.threads = threadsOf(process.rows).length
      process.curves = new Set(process.rows.filter((row) => row.role === "curve").map((row) => row.title)).size
      process.host.processes.push(process)
      return process
    })
    for (const host of this.hosts) {
      host.detail = `${host.processes.length} process${host.processes.length === 1 ? "" : "es"}`
    }
    this.arrange()
  }

  #place(item, height = HEADING) {
    item.top = this.height
    item.height = height
    this.items.push(item)
    this.height += height
  }

  /** What stands for a thread's row in compact mode. */
  #thin(row) {
    return row.thin ??= {
      ...row, id: `compact ${row.key}`, kind: "compact", painter: this.painters.compact, shown: 0,
      leading: row.who.tid === row.who.pid,
    }
  }

  #placeRow(row) {
    if (choices.mode === "compact") {
      if (row.role === "thread") this.#place(this.#thin(row), this.painters.compact.HEAD + 1)
      return
    }
    const folded = choices.folded.has(row.token)
    row.shown = folded ? Math.min(row.levels, 1) : choices.deep.has(row.token) ? row.levels : row.usual
    if (!folded || row.role !== "marks") this.#place(row, row.painter.HEAD + row.shown * LEVEL + FOOT)
  }

  #placeProcess(process, matches) {
    const rows = process.rows.filter((row) => row.kind === "counter" || matches(row.who))
    const tally = (noun, wanted) => {
      const [shown, all] = [rows, process.rows].map((each) => threadsOf(each).filter(wanted).length)
      return all > 0 && (shown < all ? `${grouped(shown)} of ` : "") + counted(all, noun)
    }
    process.detail = [
      process.rank !== null && `rank ${process.rank}`,
      process.pid !== process.rank && `pid ${process.pid}`,
      this.hosts.length > 1 && process.host.title,
      tally("thread", (row) => !row.who.lane),
      tally("lane", (row) => row.who.lane),
      process.status && `exit status ${process.status}`,
    ].filter(Boolean).join(" · ")
    if (choices.mode !== "compact") {
      this.#place(process)
      if (choices.folded.has(process.token)) return
    }
    const curves = choices.counters.has(process.token) || process.threads === 0
    for (const row of rows) {
      const hidden = row.role === "curve" && (!curves || (row.kind === "rate" && choices.folded.has(`t${row.thread}`)))
      if (!hidden && !choices.pinned.has(row.token)) this.#placeRow(row)
    }
  }

  /** Call after a change to the choices. */
  arrange() {
    this.#standIns = null
    this.items = []
    this.height = 0
    const {pinned, folded} = choices
    if (pinned.size > 0) {
      this.#place(this.#pinnedNote)
      for (const {rows} of this.processes) for (const row of rows) if (pinned.has(row.token)) this.#placeRow(row)
      for (const each of this.processes) if (pinned.has(each.token)) this.#placeProcess(each, () => true)
      if (this.items.length > 1) this.#place(this.#restNote)
      else [this.items, this.height] = [[], 0]
    }
    const matches = matcher(choices.filter)
    let found = false
    for (const host of this.hosts) {
      const passing = host.processes.filter(({rows}) => rows.some((row) => matches(row.who)))
      found ||= passing.length > 0
      const rest = passing.filter((process) => !pinned.has(process.token))
      if (this.hosts.length > 1 && rest.length > 0) {
        this.#place(host)
        if (folded.has(host.token)) continue
      }
      for (const process of rest) this.#placeProcess(process, matches)
    }
    if (this.items.at(-1) === this.#restNote) this.height -= this.items.pop().height
    if (!found && this.processes.length > 0) this.#place(this.#noMatch)
  }

  /** Undo whatever hides a level of a thread's flame chart, and give its y; or null if there is no such row. */
  reveal(thread, depth) {
    const row = this.#threads.get(thread)
    if (row === undefined) return null
    const {process} = row
    choices.set("mode", "")
    if (!choices.pinned.has(row.token)) {
      choices.toggle("folded", process.token, false)
      if (!choices.pinned.has(process.token)) {
        choices.toggle("folded", process.host.token, false)
        if (!matcher(choices.filter)(row.who)) choices.set("filter", "")
      }
    }
    choices.toggle("folded", row.token, false)
    if (depth >= row.usual) choices.toggle("deep", row.token, true)
    this.arrange()
    return row.top + row.painter.HEAD + Math.max(Math.min(depth, row.shown - 1), 0) * LEVEL
  }

  /** The threads that an item stands for: a row's own, or those that a folded heading hides. */
  threadsAt(item) {
    if (item.role === "thread") return [item.thread]
    const {folded, pinned, mode, filter} = choices
    const hides = folded.has(item.token) && (item.role === "host" || (item.role === "process" && mode !== "compact"))
    if (!hides) return []
    const processes = item.processes?.filter(({token}) => !pinned.has(token)) ?? [item]
    const matches = matcher(pinned.has(item.token) ? "" : filter)
    return processes.flatMap(({rows}) => threadsOf(rows))
      .filter((row) => !pinned.has(row.token) && matches(row.who)).map((row) => row.thread)
  }

  /** The item that stands for a thread, if any does. */
  standIn(thread) {
    this.#standIns ??= new Map(this.items.flatMap((item) => this.threadsAt(item).map((each) => [each, item])))
    return this.#standIns.get(thread)
  }

  /** The items that overlap [top, bottom). */
  between(top, bottom) {
    let low = 0, high = this.items.length
    while (low < high) {
      const middle = (low + high) >> 1
      if (this.items[middle].top + this.items[middle].height <= top) low = middle + 1
      else high = middle
    }
    while (high < this.items.length && this.items[high].top < bottom) high++
    return this.items.slice(low, high)
  }
}

export const isRow = (item) => item.rows === undefined
