// Joins the Bokeh session and sets the parts of the page going.

import {tieToAddress} from "./address.js"
import {showArrows} from "./arrows.js"
import {Channel} from "./channel.js"
import {showDetails} from "./details.js"
import {byId} from "./dom.js"
import {fitLanes} from "./fitting.js"
import {listenToGestures, listenToPageKeys} from "./gestures.js"
import {showFailure, showHeader} from "./header.js"
import {listenToSelectionKeys} from "./keys.js"
import {offerKindColours} from "./kinds.js"
import {Layout} from "./layout.js"
import {followRecording} from "./live.js"
import {tieOverview} from "./overview.js"
import {showPanels} from "./panels.js"
import {lightPath} from "./path.js"
import {offerPeaks} from "./peaks.js"
import {watchFile} from "./replaced.js"
import {tieSearch} from "./search.js"
import {listenToRangeDrags, showSelections} from "./selecting.js"
import {State} from "./state.js"
import {Theme} from "./theme.js"
import {Timeline} from "./timeline.js"
import {followPointer} from "./tooltip.js"

/** The Bokeh document, with its visible roots in the elements that bear their names. */
async function joinSession() {
  Bokeh.logger.set_level("warn")
  const socket = new URL("ws", location.href)
  socket.protocol = socket.protocol.replace("http", "ws")
  const token = document.querySelector("meta[name=bokeh-session]").content
  await Bokeh.embed.add_document_from_session(socket.href, token, document.body, [byId("overview"), byId("metric")])
  return Bokeh.documents.at(-1)
}

function tieMetricChooser(chooser, state, outline) {
  state.metric = chooser.value || null
  chooser.properties.value.change.connect(() => state.set("metric", chooser.value || null))
  state.on(["metric"], () => chooser.value = state.metric ?? "")
  state.on(["edition"], () => chooser.setv({options: outline.metrics, visible: outline.metrics.length > 0}))
}

async function start() {
  const theme = new Theme()
  byId("theme").addEventListener("click", () => theme.toggle())
  byId("show-help").addEventListener("click", () => byId("help").showModal())
  // The cookie has the token now. Keep it out of screenshots and shared addresses.
  history.replaceState(null, "", location.pathname + location.hash)

  const session = await joinSession()
  session.on_event("connection_lost", () =>
    showFailure("The connection to timeloom is lost, so this page is out of date. Reload if the viewer still runs."))
  const openChannel = (name, onAnswer, onError = showFailure) => new Channel(session, name, onAnswer, onError)

  const once = (name) => new Promise((resolve) => openChannel(name, resolve).ask({}))
  const outline = Object.assign(...await Promise.all([once("outline"), once("survey")]))
  const painters = Object.fromEntries(await Promise.all(
    Object.entries(outline.painters).map(async ([kind, name]) => [kind, await import(`./painters/${name}.js`)])))
  Channel.edition = outline.edition
  showHeader(outline)
  if (session.get_model_by_name("file.question")) watchFile(openChannel)

  const state = new State(outline.duration)
  const chooser = session.get_model_by_name("metric")
  tieMetricChooser(chooser, state, outline)
  tieToAddress(state, outline, chooser)
  listenToPageKeys(state)
  document.body.classList.toggle("timeless", !outline.has_timeline)
  document.body.classList.toggle("comparing", Boolean(outline.base))
  if (outline.has_timeline) {
    const timeline = new Timeline(state, new Layout(outline, painters), theme, openChannel)
    theme.onChange = () => timeline.repaint()
    offerKindColours(state)
    listenToGestures(state, timeline)
    listenToRangeDrags(state, timeline)
    listenToSelectionKeys(state, timeline)
    fitLanes(state, timeline, openChannel)
    timeline.visitPeak = offerPeaks(state, timeline, openChannel)
    followPointer(state, timeline, openChannel)
    tieOverview(session, state, openChannel)
    lightPath(state, outline, timeline, openChannel)
    tieSearch(state, timeline, openChannel)
    let linked = false
    const link = () => {
      if (outline.links > 0 && !linked) showArrows(state, outline, timeline, openChannel)
      linked ||= outline.links > 0
    }
    link()
    state.on(["edition"], link)
    showSelections(state, timeline)
    showDetails(state, outline, timeline, openChannel)
  }
  await showPanels(outline, state, openChannel)
  if (outline.edition !== undefined) followRecording(state, outline, openChannel)
}

start().catch((error) => {
  showFailure(`The viewer could not start: ${error.message ?? error}`)
  throw error
})
