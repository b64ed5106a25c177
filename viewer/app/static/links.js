// What the page says about a link, on hover and in a call's details.

import {counted, element, grouped} from "./dom.js"
import {formatTime} from "./time.js"

/** In the order of LinkKind. Each has a dash as well as a colour, so that no meaning rests on hue. */
export const KINDS = [
  {name: "message", dash: [], from: "From", to: "To", hint: "From the start of a send to the end of its receive"},
  {name: "flow", dash: [10, 2], from: "From", to: "To", hint: "An arrow that another tool recorded"},
  {name: "collective", dash: [4, 3], from: "Waited for", to: "Kept waiting",
    hint: "From the last to reach a barrier or collective, to one that waited for it"},
  {name: "lock", dash: [1.5, 2], from: "Held by", to: "Passed to", hint: "From a lock's holder to one that waited for it"},
  {name: "signal", dash: [7, 2, 1.5, 2], from: "Signalled by", to: "Woke",
    hint: "From the thread that signalled a condition to one that it woke"},
  {name: "blocked"},
  {name: "late receiver", dash: [2.5, 4], from: "Waited for", to: "Kept waiting",
    hint: "From a receiver that becomes ready for a message, to its sender that was waiting"},
]
const [MESSAGE, LOCK, BLOCKED] = [0, 3, 5]
export const FIRST_COLOUR = 18  // Of the swatches in theme.css.

/** The number of links that an answer was chosen from, with only the digits that are known. */
export const totalOf = ({total, all_read}) => all_read ? grouped(total) : `about ${grouped(+total.toPrecision(2))}`

export function threadName(outline, thread) {
  const [, , rank, lane, name, number] = outline.threads[thread]
  const own = lane ? `${name} (${lane} lane)` : `${name.trim() || "thread"} ${number ?? ""}`.trim()
  return [rank !== null && `rank ${rank}`, own].filter(Boolean).join(" · ")
}

const tagTerm = (kind) => kind === LOCK ? "Lock" : kind === BLOCKED ? "Descriptor" : "Tag"

/** A tooltip's content. */
export function describeLink(link, outline) {
  const {kind, name, source, target, start, end, lost, bytes, tag, communicator} = link
  const latency = end - start, precision = Math.min(Math.abs(latency), start) / 100
  const facts = [
    ["From", threadName(outline, source)],
    ["To", threadName(outline, target)],
    ["Start", formatTime(start, precision)],
    ["Latency", `${latency < 0 ? "−" : ""}${formatTime(Math.abs(latency))}`],
    lost !== null && ["Time lost", formatTime(lost)],
    bytes !== null && ["Bytes", grouped(bytes)],
    tag !== null && [tagTerm(kind), `${tag}`],
    communicator !== null && ["Communicator", `${communicator}`],
  ].filter(Boolean)
  const remark = latency < 0 ? "It ends before it starts, so the two clocks disagree." : `${KINDS[kind].hint}. Click to go to its end.`
  const title = KINDS[kind].name + (name === null ? "" : ` · ${name}`)
  return {name: title, colour: FIRST_COLOUR + kind, basis: "exact", facts, remark}
}

/** Where a link arrives, or else where it leaves. `since` is when the wait for it began. */
export function endOf({kind, source, target, start, end, waiting}, arriving) {
  const time = arriving ? end : start
  return {thread: arriving ? target : source, time, since: Math.min(waiting ?? time, time), kind, arriving}
}

function linkLine(link, call, outline, visit) {
  const {kind, name, target, end, lost, bytes, tag} = link
  const arrives = target === call.thread && end >= call.start && end <= call.end
  const other = endOf(link, !arrives)
  const words = [
    kind === BLOCKED ? name ?? "Blocked" : `${KINDS[kind][arrives ? "from" : "to"]} ${threadName(outline, other.thread)}`,
    bytes !== null && counted(bytes, "byte"),
    tag !== null && `${tagTerm(kind).toLowerCase()} ${tag}`,
    kind !== MESSAGE && kind !== BLOCKED && name,
  ].filter(Boolean).join(" · ")
  const cost = lost > 0 ? `${arrives ? "lost" : "cost it"} ${formatTime(lost)}` : ""
  const parts = [element("span", {class: "text"}, words), element("span", {class: "time"}, cost)]
  if (kind === BLOCKED) return element("li", {}, element("div", {title: words}, ...parts))
  const click = () => visit(other)
  return element("li", {}, element("button",
    {title: `${KINDS[kind].name}: ${words}\nGo to the other end`, click}, sample(kind), ...parts))
}

/** A short piece of a kind's line. */
export function sample(kind) {
  const {dash} = KINDS[kind]
  let at = 0
  const stops = dash.map((length, index) => `${index % 2 ? "transparent" : "currentColor"} ${at}px ${at += length}px`)
  const background = dash.length ? `repeating-linear-gradient(90deg, ${stops.join()})` : "currentColor"
  return element("i", {class: "line", style: `color: var(--region-${FIRST_COLOUR + kind}); background: ${background}`})
}

/** The column of a call's details that lists its links; or null. `visit` is given the end to go to. */
export function linkList(answer, call, outline, visit) {
  const {links, total, all_read} = answer
  if (links.length === 0) return null
  const count = all_read && links.length === total ? grouped(total) : `${links.length} of ${totalOf(answer)}`
  return element("div", {id: "links"},
    element("h3", {}, `Links · ${count}${links.length > 1 ? ", costliest first" : ""}`),
    element("ul", {}, ...links.map((link) => linkLine(link, call, outline, visit))))
}
