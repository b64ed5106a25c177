// The names beside the timeline, and the controls that arrange them. Only names on screen have elements.

import {choices} from "./choices.js"
import {byId, counted, element} from "./dom.js"
import {keepingFocus} from "./focus.js"
import {isRow} from "./layout.js"
import {showLegend} from "./legend.js"
import {titleParts} from "./names.js"

const NAME_HEIGHT = 23
const FILTER_HELP = "Part of the name of a thread, process, host or counter, or a tid, pid or rank.\n" +
  "Also: tid 71, pid 70, rank 0-15, host node1. Commas part alternatives."
const CLASSES = {thread: "row", marks: "series", curve: "series curve"}
const LONGEST = 56  // Characters that fit in the three lines of a curve's name.

function write(node, text) {
  if (node.textContent !== text) node.textContent = text
}

function whose({role, kind, who: {name, tid, lane, pid, rank, host}, title}) {
  const own = lane ? `${name} (${lane} lane)` : `${name} tid ${tid}`
  const parts = [role !== "thread" && title, kind !== "counter" && own, `pid ${pid}`]
  return [...parts, rank !== null && `rank ${rank}`, host].filter(Boolean).join(" · ")
}

/** Away from its process's heading, a row says its rank itself, and a main thread what its process works on. */
function withProcess({role, title, alone, who: {rank}}) {
  if (rank !== null) return `rank ${rank} · ${title}`
  return (role === "thread" && alone) || title
}

const about = ({title, facts = []}) => [title, ...facts.map(([term, text]) => `${term}: ${text}`)].join("\n")

export class Gutter {
  #labels = new Map()
  #flashing = null

  constructor(container, state, rearrange, visitPeak) {
    Object.assign(this, {container, state, rearrange, visitPeak})
    const fromTop = (field, value) => {
      choices.set(field, value)
      byId("scroller").scrollTop = 0
      rearrange()
    }
    this.filter = element("input", {
      id: "filter", type: "search", placeholder: "Filter threads", "aria-label": "Filter threads",
      title: FILTER_HELP, autocomplete: "off", spellcheck: "false", input: () => fromTop("filter", this.filter.value),
    })
    this.compact = element("button", {
      id: "compact", class: "icon", title: "Compact: one thin row for each thread", "aria-label": "Compact",
      click: () => fromTop("mode", choices.mode ? "" : "compact"),
    })
    byId("controls").append(element("div", {class: "arranging"}, this.filter, this.compact))

    choices.onChange = (field) => state.changed(field)
    // Later, so that the timeline is whole by then, and one address arranges the rows once.
    let due = false
    choices.tieToAddress(state, () => {
      if (!due) queueMicrotask(() => {
        due = false
        rearrange()
      })
      due = true
    })
  }

  /** A row's name stands out for a while, once it is on screen. */
  flash(row, duration) {
    this.#flashing = {row, duration}
  }

  #label(item) {
    const {role, token} = item, thin = item.kind === "compact"
    const toggling = (field) => (event) => {
      event.stopPropagation()
      choices.toggle(field, token)
      this.rearrange()
    }
    const button = (name, field, title, click = toggling(field)) =>
      element("button", {class: name, title, "aria-label": title, "data-focus": `${name} ${item.id ?? token}`, click})
    const choose = (event) => this.state.chooseThread(item.thread, event.ctrlKey || event.metaKey || event.shiftKey)
    const folds = role === "host" || role === "process"
    return element("div", {
      class: `label ${CLASSES[role] ?? role}${thin ? " thin" : ""}${item.leading ? " leading" : ""}`,
      "data-head": item.painter?.HEAD, "data-focus": item.id, ...folds && {tabindex: -1},
      click: role === "thread" ? choose : folds && toggling("folded"),
    },
    element("div", {title: item.who ? whose(item) : about(item)},
      (folds || (role === "thread" && !thin)) && button("fold", "folded", "Fold"),
      element("span", {class: "title"}, element("span"), element("span")),
      element("span", {class: "detail"}),
      role === "process" && item.curves > 0 && item.threads > 0 && button("curves", "counters"),
      role === "packed" && button("unpack", "opened"),
      role === "curve" && button("peak", null, "Go to its peak", () => this.visitPeak(item)),
      ["process", "thread", "curve"].includes(role) && button("pin", "pinned", "Pin to the top")),
    role === "thread" && !thin && button("deeper", "deep"))
  }

  #update(item, label) {
    const has = (field) => choices[field].has(item.token)
    const part = (name, update) => label.querySelectorAll(`.${name}`).forEach(update)
    const owned = item.role === "marks" || (item.role === "curve" && !has("pinned"))
    const away = isRow(item) && (item.kind === "compact" || has("pinned"))
    let name = away ? withProcess(item) : item.title
    if (item.role === "curve" && name.length > LONGEST) name = `${name.slice(0, 18)}…${name.slice(19 - LONGEST)}`
    part("title", (title) => titleParts(name).forEach((text, index) => write(title.children[index], text)))
    part("unpack", (unpack) => write(unpack, has("opened") ? "Pack them" : "Give each its own rows"))
    part("detail", (detail) => write(detail, owned ? "" : item.detail))
    part("fold", (fold) => fold.ariaExpanded = !has("folded"))
    part("pin", (pin) => pin.ariaPressed = has("pinned"))
    part("curves", (curves) => {
      curves.hidden = has("folded")
      write(curves, `${has("counters") ? "Hide" : "Show"} ${counted(item.curves, "counter")}`)
    })
    part("deeper", (deeper) => {
      deeper.hidden = has("folded") || (!has("deep") && (item.shown >= item.needed || item.shown < 2))
      write(deeper, has("deep") ? "Show fewer levels" : `Show all ${counted(item.levels, "level")}`)
    })
    if (item.role === "thread") label.classList.toggle("chosen", this.state.threads.has(item.thread))
  }

  show(items, scrollTop) {
    if (this.filter.value !== choices.filter) this.filter.value = choices.filter
    this.compact.ariaPressed = choices.mode === "compact"
    showLegend(items.filter(isRow))
    keepingFocus(this.container, () => {
      const wanted = new Set(items)
      for (const [item, label] of this.#labels) {
        if (wanted.has(item)) continue
        label.remove()
        this.#labels.delete(item)
      }
      // In order, for the Tab key.
      items.forEach((item, index) => {
        if (!this.#labels.has(item)) this.#labels.set(item, this.#label(item))
        const label = this.#labels.get(item), there = this.container.children[index] ?? null
        if (label !== there) this.container.insertBefore(label, there)
      })
    })
    const flashed = this.#labels.get(this.#flashing?.row)
    flashed?.animate({background: ["var(--accent)", "transparent"]}, this.#flashing.duration)
    if (flashed) this.#flashing = null
    for (const item of items) {
      const label = this.#labels.get(item)
      const top = item.top - scrollTop
      label.style.top = `${top}px`
      label.style.height = `${item.height}px`
      // A tall row keeps its name in sight.
      const sticks = item.role === "curve" ? 0 : item.height - NAME_HEIGHT
      label.firstChild.style.top = `${Math.max(0, Math.min(-top, sticks))}px`
      this.#update(item, label)
    }
  }
}
