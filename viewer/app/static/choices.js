// How this tab's user has arranged the rows. The layout follows it, and the address keeps it.
// Sets hold tokens: h, p, t or c, and then the index of a host, a process, a thread or a curve's track.
// With k, a thread's index stands for its tasks.

const SETS = ["folded", "pinned", "deep", "counters", "opened"]

class Choices {
  folded = new Set()
  pinned = new Set()
  deep = new Set()  // Threads that show all their levels.
  counters = new Set()  // Processes that show their curves.
  opened = new Set()  // A packed process or lane that is shown in full, and the headings under which all are.
  filter = ""
  mode = ""  // Or "compact".
  /** Called with a field's name after a change to it. */
  onChange = () => {}

  set(field, value) {
    if (this[field] === value) return
    this[field] = value
    this.onChange(field)
  }

  /** Put a token in a set or take it out; by default, whichever changes the set. */
  toggle(field, token, wanted = !this[field].has(token)) {
    if (this[field].has(token) === wanted) return
    this[field][wanted ? "add" : "delete"](token)
    this.onChange(field)
  }

  openOnly(wanted) {
    for (const token of this.opened) if (token[0] === wanted[0]) this.toggle("opened", token, token === wanted)
    this.toggle("opened", wanted, true)
  }

  /** `renamed(token)` is its token in a new edition of the trace, or undefined. */
  rename(renamed) {
    for (const field of SETS) this[field] = new Set([...this[field]].map(renamed).filter(Boolean))
  }

  /** `onRead` is called when the address has changed a field. */
  tieToAddress(state, onRead) {
    const tie = (field, write, read) => state.remember(field, {
      write: () => write(this[field]) || null,
      read: (text) => {
        if ((text ?? "") === write(this[field])) return
        this[field] = read(text ?? "")
        onRead()
      },
    })
    for (const field of SETS) tie(field, (set) => [...set].join(), (text) => new Set(text.match(/[hptck]\d+/g)))
    tie("filter", String, String)
    tie("mode", String, (text) => text === "compact" ? text : "")
  }
}

export const choices = new Choices()

const plain = (text) => text.toLowerCase().replace(/[\s·]+/g, " ").trim()

/** A test of a row's `who`, whose `shown` are its names on the page. Commas part alternatives, such as
    "worker, rank 0-3, tid 71". */
export function matcher(filter) {
  const tests = filter.split(",").map(plain).filter(Boolean).map((term) => {
    const [, field, low, high = low] = term.match(/^(tid|pid|rank)[\s:=]*(\d+)(?:\s*-\s*(\d+))?$/) ?? []
    if (field) return (who) => who[field] !== null && +low <= who[field] && who[field] <= +high
    const [, host] = term.match(/^host[\s:=]+(.+)$/) ?? []
    if (host) return (who) => who.host?.toLowerCase() === host
    const number = /^\d+$/.test(term) ? +term : NaN
    return ({name, tid, lane, pid, rank, host, label, shown}) => tid === number || pid === number || rank === number ||
      [name, ...Number.isNaN(number) ? [host, label, lane, ...shown] : []].some((text) => text && plain(text).includes(term))
  })
  return (who) => tests.length === 0 || tests.some((test) => test(who))
}
