// Where each heading and each row lies, from the top of the scrolled content. An item's `role` is "host",
// "process", "packed" or "note" for a heading, and "thread", "marks", "curve" or "pack" for a row.

import {choices, matcher} from "./choices.js"
import {counted, grouped} from "./dom.js"
import {legendOf} from "./legend.js"
import {threadName} from "./links.js"
import {busiestIn, packOf} from "./packing.js"
import {LEVEL, levelTop, showsLevel} from "./painters/sizes.js"

const HEADING = 26
const FOOT = 5
const ROLES = {flame: "thread", marks: "marks", counter: "curve", rate: "curve"}
const SHARING = 8  // So many busy lanes share the first screen,
const FEWEST = 5  // but each keeps so many levels.
const IDLE = 2  // And an idle one so many.
const FEW_TASKS = 4  // So many lanes of one thread's tasks are shown in full.
const THIN_TASKS = 24  // Of more, so many get a thin line each.
const LEADING = 3  // If a process shows more counters than this unasked, they go below its threads.

const note = (title) => ({role: "note", title, detail: "", rows: []})
const threadsOf = (rows) => rows.filter((row) => row.role === "thread")
const sum = (items, size) => items.reduce((total, item) => total + size(item), 0)

export class Layout {
  /** Headings and rows that are not folded or filtered away, in order. */
  items = []
  height = 0
  /** By thread, as far as is known: how many levels in `window` hold one function throughout, and how many there are. */
  extents = new Map()
  window = {start: 0, end: Infinity}
  room = Infinity  // The height of a screen.
  kept = null  // The call whose level stays in sight.
  #threads = new Map()
  #listed = ""
  #standIns = null
  #most = Infinity  // Levels in a lane.
  #pinnedNote = note("Pinned")
  #restNote = note("Not pinned")
  #noMatch = note("No thread or counter matches the filter")

  constructor(outline, painters) {
    Object.assign(this, {outline, painters})
    this.update()
  }

  /** Call after a change to the outline. Items are kept if it has the same rows, and their labels with them. */
  update() {
    const {outline} = this, listed = JSON.stringify([outline.threads, outline.processes])
    if (listed !== this.#listed) this.#list()
    this.#listed = listed
    outline.lives.forEach(([start, end, work], index) => Object.assign(this.processes[index], {start, end, work}))
    for (const host of this.hosts) host.pack = packOf(host, outline.duration)
    this.arrange()
  }

  #list() {
    const {outline, painters} = this
    this.#threads.clear()
    const names = [...new Set(outline.processes.map((process) => process.host))]
    const hosts = new Map(names.map((name, index) =>
      [name, {role: "host", token: `h${index}`, title: name || "unnamed host", rows: [], processes: []}]))
    this.hosts = [...hosts.values()]
    this.processes = outline.processes.map(({host, pid, label, rank, rows, ...others}, index) => {
      const process = {...others, role: "process", token: `p${index}`, title: label || "process", host: hosts.get(host), pid, rank}
      process.rows = rows.map(([kind, key, thread, levels, usual, title, states, asked, idle]) => {
        const [name, tid, , lane, alone, number, runner] = outline.threads[thread], role = ROLES[kind]
        const row = {
          id: `${kind} ${key}`, kind, key, thread, levels, usual, role, process, alone, asked, idle, runner, skip: 0,
          token: role === "curve" ? `c${key}` : `t${thread}`, who: {name, tid, lane, pid, rank, host, label},
          painter: states ? painters[kind].withStates : painters[kind],
          title: title || name || (lane ? "lane" : "thread"), legend: legendOf(role, states),
          detail: `${kind === "counter" ? pid : lane ?? number ?? (rank === null ? "" : `rank ${rank}`)}`,
        }
        row.who.shown = [threadName(outline, thread), `${row.title} ${row.detail}`, `rank ${rank} ${row.title}`]
          .slice(0, rank === null ? 2 : 3)
        if (role === "thread") this.#threads.set(thread, row)
        return row
      })
      // A process's counters are stored with its main thread, which need not be its first with a row.
      const many = process.rows.filter((row) => row.kind === "counter" && row.asked).length > LEADING
      const place = (row) => row.kind !== "counter" ? 0 : many && row.asked ? 1 : -1
      process.rows.sort((one, other) => place(one) - place(other))
      process.tasks = new Map([...Map.groupBy(process.rows.filter((row) => row.runner !== null), (row) => row.runner)]
        .filter(([, lanes]) => lanes.length > FEW_TASKS)
        .map(([runner, lanes]) => [runner, {role: "packed", token: `k${runner}`, title: "Tasks", rows: [], lanes}]))
      process.threads = threadsOf(process.rows).length
      process.idle = process.threads > 0 && threadsOf(process.rows).every((row) => row.idle)
      process.curves = new Set(process.rows.filter((row) => row.role === "curve" && !row.asked).map((row) => row.title)).size
      process.host.processes.push(process)
      return process
    })
    for (const host of this.hosts) {
      host.detail = `${host.processes.length} process${host.processes.length === 1 ? "" : "es"}`
    }
  }

  get curves() {
    return this.processes.flatMap(({rows}) => rows.filter((row) => row.role === "curve"))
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
      ...row, id: `compact ${row.key}`, kind: "compact", painter: this.painters.compact, shown: 0, skip: 0,
      leading: row.who.tid === row.who.pid,
    }
  }

  /** A lane that has to make way for others first gives up the levels that say nothing. */
  #fitLevels(row) {
    const [trunk, needed] = this.extents.get(row.thread) ?? [0, row.levels]
    const wanted = Math.max(Math.min(needed, row.usual), row.legend.length ? 0 : 1)
    row.needed = needed
    row.shown = Math.min(wanted, row.idle && this.#most < Infinity ? IDLE : this.#most)
    row.skip = Math.max(Math.min(trunk - 1, wanted - row.shown), 0)
    const {thread, depth, mark} = this.kept ?? {}
    if (thread !== row.thread || mark || depth >= row.usual || showsLevel(row, depth)) return
    const end = Math.max(row.skip + row.shown, depth + 1)
    row.skip = Math.min(row.skip, depth)
    row.shown = end - row.skip
  }

  #placeRow(row) {
    if (choices.mode === "compact") {
      if (row.role === "thread") this.#place(this.#thin(row), this.painters.compact.HEAD + 1)
      return
    }
    const folded = choices.folded.has(row.token)
    row.skip = 0
    if (folded) row.shown = Math.min(row.levels, 1)
    else if (choices.deep.has(row.token) || row.role !== "thread") row.shown = row.levels
    else this.#fitLevels(row)
    if (!folded || row.role !== "marks") this.#place(row, row.painter.HEAD + row.shown * LEVEL + FOOT)
  }

  #placeProcess(process, matches) {
    const named = (row) => choices.filter.trim() !== "" && row.role === "curve" && matches({shown: [row.title]})
    const anyThread = process.rows.some((row) => row.role !== "curve" && matches(row.who))
    const rows = process.rows.filter((row) => named(row) || matches(row.who) || (row.kind === "counter" && anyThread))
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
      const unwanted = !(curves || row.asked) || (row.kind === "rate" && choices.folded.has(`t${row.thread}`))
      const hidden = row.role === "curve" && unwanted && !named(row)
      const tasks = !choices.filter.trim() && choices.mode !== "compact" && process.tasks.get(row.runner)
      if (tasks && row === tasks.lanes[0]) this.#placeTasks(tasks)
      else if (!tasks && !hidden && !choices.pinned.has(row.token)) this.#placeRow(row)
    }
  }

  /** Tasks take the first free lane, so the first lanes hold most of them. The one that is looked at is whole. */
  #placeTasks(heading) {
    const {opened, pinned} = choices, {lanes, token} = heading
    const cut = !opened.has(token) && lanes.length > THIN_TASKS
    heading.detail = (cut ? `${THIN_TASKS} of ` : "") + counted(lanes.length, "lane")
    this.#place(heading)
    lanes.forEach((row, index) => {
      if (pinned.has(row.token)) return
      if (opened.has(token) || opened.has(row.token) || row.thread === this.kept?.thread) this.#placeRow(row)
      else if (index < THIN_TASKS) this.#place(this.#thin(row), this.painters.compact.HEAD + 1)
    })
  }

  /** The short processes go where their work puts them, with a few of them in full below. */
  #placeHost({pack}, processes, matches) {
    const place = (some) => some.forEach((process) => this.#placeProcess(process, matches))
    if (pack === null || choices.filter.trim() || choices.mode === "compact") return place(processes)
    const unpacked = choices.opened.has(pack.token), long = processes.filter((each) => !pack.members.has(each))
    const leading = sum(long, ({work}) => work) > sum([...pack.members], ({work}) => work) ? long.filter(({idle}) => !idle) : []
    place(leading)
    pack.title = `${grouped(pack.members.size)} short processes`
    this.#place(pack)
    const short = processes.filter((each) => pack.members.has(each))
    if (unpacked) {
      place(short)
    } else {
      for (const row of pack.packs) this.#place(row, row.painter.HEAD + row.shown * LEVEL + FOOT)
      const open = [...short.filter(({token}) => choices.opened.has(token)), ...busiestIn(pack, this.window)]
      place([...new Set(open)].filter(({token}) => !choices.pinned.has(token)))
    }
    place(long.filter((each) => !leading.includes(each)))
  }

  /** Call after a change to the choices, the extents or the window. */
  arrange() {
    this.#arrange(Infinity)
    const busy = (row) => row.kind === "flame" && !row.idle && row.shown > 0 && !choices.deep.has(row.token)
    const lanes = this.items.filter(busy).slice(0, SHARING)
    const tasks = this.items.filter((row) => row.kind === "compact" && row.runner !== null).slice(0, SHARING)
    if (lanes.length + tasks.length < 2) return
    const last = [...lanes, ...tasks].reduce((one, other) => other.top > one.top ? other : one)
    const excess = last.top + last.height - this.room
    let most = Math.max(...lanes.map(({shown}) => shown))
    while (most > FEWEST && LEVEL * sum(lanes, ({shown}) => Math.max(shown - most, 0)) < excess) most--
    if (excess > 0) this.#arrange(Math.max(most, FEWEST))
  }

  #arrange(most) {
    this.#most = most
    this.#standIns = null
    this.items = []
    this.height = 0
    const {pinned, folded} = choices
    if (pinned.size > 0) {
      this.#place(this.#pinnedNote)
      for (const {rows} of this.processes) for (const row of rows) if (pinned.has(row.token)) this.#placeRow(row)
      for (const each of this.processes) if (pinned.has(each.token)) this.#placeProcess(each, matcher(""))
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
      if (rest.length > 0) this.#placeHost(host, rest, matches)
    }
    if (this.items.at(-1) === this.#restNote) this.height -= this.items.pop().height
    if (!found && this.processes.length > 0) this.#place(this.#noMatch)
  }

  /** Undo whatever hides a row. */
  unhide(row) {
    const {process} = row
    choices.set("mode", "")
    if (!choices.pinned.has(row.token)) {
      choices.toggle("folded", process.token, false)
      if (!choices.pinned.has(process.token)) {
        choices.toggle("folded", process.host.token, false)
        if (!matcher(choices.filter)(row.who)) choices.set("filter", "")
        if (process.host.pack?.members.has(process)) choices.openOnly(process.token)
        if (process.tasks.has(row.runner)) choices.openOnly(row.token)
      }
    }
    choices.toggle("folded", `t${row.thread}`, false)
    this.arrange()
    if (this.items.includes(row) || row.role !== "curve") return
    choices.toggle("counters", process.token, true)
    this.arrange()
  }

  /** Undo whatever hides a level of a thread's flame chart, and give its y; or null if there is no such row. */
  reveal(thread, depth) {
    const row = this.#threads.get(thread)
    if (row === undefined) return null
    if (depth >= row.usual) choices.toggle("deep", row.token, true)
    this.unhide(row)
    return levelTop(row, Math.max(Math.min(depth, row.skip + row.shown - 1), row.skip))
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
