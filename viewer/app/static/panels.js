// The panels beside the timeline. The one in front follows the range, the metric and the chosen threads,
// unless it has a title for the `whole` that it is about.
//
// A module in views/ exports a View (views/parts.js). It keeps what it wants its query to know in `options`,
// calls `refresh()` when they change, and gets each answer through `show(answer, question)`.
// One that shows call paths has a switch of views/folds.js as its `recursion`.

import {byId, counted, element} from "./dom.js"
import {threadName} from "./links.js"
import {formatTime} from "./time.js"
import {kernelFold} from "./views/folds.js"

const SETTLE = 90  // ms without movement before figures are asked for.

export async function showPanels(outline, state, openChannel) {
  const aside = document.querySelector("aside")
  const panels = []
  let front = null
  let timer = null
  let asked = null

  const refresh = () => {
    clearTimeout(timer)
    timer = null
    aside.ariaBusy = true
    asked = JSON.stringify(state.range)
    const options = {...front.view.options, fold_kernel: kernel.on, fold_recursion: front.view.recursion?.on}
    const part = front.whole ? {} : {...state.range, threads: [...state.threads]}
    front.channel.ask({...part, metric: state.metric, unfold: state.unfold, options, duration: outline.duration})
  }
  const kernel = kernelFold(state, () => front && refresh())
  kernel.button.hidden = true
  byId("unfold").after(kernel.button)
  const settled = () => aside.ariaBusy = timer !== null || front.channel.busy

  const build = ({name, title, whole}, View) => {
    const container = element("div", {role: "tabpanel", "data-panel": name})
    const view = new View(container, state, refresh)
    const channel = openChannel(`panel.${name}`, (answer, question) => {
      if (panel !== front) return
      view.show(answer, question)
      kernel.button.hidden = !answer.kernel
      showScope(outline, question, whole, answer.whole_run)
      settled()
    }, (sentence, question) => {
      if (panel !== front) return
      delete view.options.download
      showScope(outline, question, whole)
      view.fill(element("p", {class: "note", role: "alert"}, sentence))
      settled()
    })
    const panel = {name, whole, container, view, channel, tab: element("button", {role: "tab", click: () => {
      raise(panel)
      state.changed("panel")
    }}, title)}
    return panel
  }

  /** A trace that grows may come to suit more panels. */
  const addPanels = async () => {
    const listed = outline.panels
    const modules = await Promise.all(listed.map(({view}) => import(`./views/${view}.js`)))
    listed.forEach((each, index) => {
      if (panels.some(({name}) => name === each.name)) return
      const panel = build(each, modules[index].default)
      panel.container.hidden = true
      panel.tab.ariaSelected = false
      byId("tabs").insertBefore(panel.tab, panels[index]?.tab ?? null)
      byId("panels").append(panel.container)
      panels.splice(index, 0, panel)
    })
  }
  await addPanels()

  const raise = (panel) => {
    front = panel
    for (const each of panels) {
      each.container.hidden = each !== panel
      each.tab.ariaSelected = each === panel
      if (each !== panel) each.view.fill()  // Its figures would be of another range when it is next seen.
    }
    refresh()
  }

  byId("scope").append(byId("metric"))  // The tabs need their whole row.
  byId("all-threads").addEventListener("click", () => state.set("threads", new Set()))
  state.on(["edition"], () => {
    byId("unfold").hidden = !outline.folds
    if (state.renumber) for (const {view} of panels) view.renumber(state.renumber)
    refresh()
    addPanels()
  })
  byId("unfold").hidden = !outline.folds
  byId("unfold").addEventListener("click", () => state.set("unfold", !state.unfold))
  state.on(["unfold"], () => byId("unfold").ariaPressed = state.unfold)
  state.on(["metric", "unfold"], refresh)
  state.on(["threads"], () => front.whole || refresh())
  state.on(["visit"], () => {
    if (!state.visited.profiling) return
    const focused = aside.contains(document.activeElement)
    raise(panels.find(({name}) => name === "flat"))
    state.changed("panel")
    if (focused) front.tab.focus()
  })
  state.on(["window", "selection"], () => {
    if (front.whole || JSON.stringify(state.range) === asked) return
    clearTimeout(timer)
    timer = setTimeout(refresh, SETTLE)
    aside.ariaBusy = true
  })
  state.remember("panel", {
    write: () => front === panels[0] ? null : front?.name,
    read: (name) => {
      const panel = panels.find((each) => each.name === name) ?? panels[0]
      if (panel !== front) raise(panel)
    },
  })
  if (front === null) raise(panels[0])
  listenToDivider(aside)
}

/** Says what the figures on screen are of, which for a moment is not what the timeline shows. */
function showScope(outline, {start, end, threads, duration, metric}, title, wholeRun) {
  const range = byId("range")
  if (title) {
    range.replaceChildren(element("b", {}, title), element("span", {}, "whatever the timeline shows"))
    range.title = ""
    byId("threads").textContent = "all threads"
    byId("all-threads").hidden = true
    return
  }
  const whole = start === null || wholeRun
  const span = whole ? duration : end - start
  range.replaceChildren(
    element("b", {}, formatTime(span)),
    element("span", {}, whole ? start === null ? "whole trace" : `whole trace, as ${metric} has no times` :
      `${formatTime(start, span / 100)} – ${formatTime(end, span / 100)}`))
  range.title = whole ? "" : `--from ${start}ns --until ${end}ns`
  byId("threads").textContent =
    threads.length === 1 ? threadName(outline, threads[0]) : threads.length ? counted(threads.length, "thread") : "all threads"
  byId("all-threads").hidden = threads.length === 0
}

function listenToDivider(aside) {
  const divider = byId("divider")
  divider.addEventListener("pointerdown", (event) => {
    event.preventDefault()
    divider.setPointerCapture(event.pointerId)
  })
  divider.addEventListener("pointermove", (event) => {
    if (!divider.hasPointerCapture(event.pointerId)) return
    aside.style.setProperty("--aside", `${innerWidth - event.clientX}px`)
  })
}
