// Short processes, such as a build's, share a few lines, on which each is one box.

import * as painter from "./painters/pack.js"

const FEWEST = 8  // Short processes that are worth packing.
const SHORT = 0.5  // Of the run.
const BUSY = 0.2  // The share of its life for which a process that works is on a CPU.
const OPEN = 4  // So many are shown in full too: those that work most in the window.

/** A row in which none overlaps another. Each takes the first line that is free. */
function packed(id, title, processes, muted) {
  const lines = []
  for (const process of processes.toSorted((one, other) => one.start - other.start)) {
    const line = lines.find((each) => each.at(-1).end <= process.start)
    if (line) line.push(process)
    else lines.push([process])
  }
  return {id, role: "pack", kind: "pack", title, detail: "", painter, legend: [], shown: lines.length, skip: 0, drawing: {lines, muted}}
}

/** The heading of a host's short processes, with their `members` and `packs`; or null if there are few. */
export function packOf(host, duration) {
  const members = host.processes.filter(({start, end, rank}) => rank === null && end - start < SHORT * duration)
  if (members.length < FEWEST) return null
  const sampled = members.some(({work}) => work > 0)
  const works = ({start, end, work}) => !sampled || work >= BUSY * (end - start)
  const packs = [["working", members.filter(works), false], ["mostly waiting", members.filter((each) => !works(each)), true]]
    .filter(([, some]) => some.length > 0)
    .map(([title, some, muted]) => packed(`pack ${host.token} ${muted}`, sampled ? title : "processes", some, muted))
  return {role: "packed", token: host.token, rows: [], detail: "", members: new Set(members), packs}
}

/** In the order of their starts. */
export function busiestIn({members}, {start, end}) {
  const share = (process) => (process.work + 1) / Math.max(process.end - process.start, 1)
  const work = (process) => (Math.min(process.end, end) - Math.max(process.start, start)) * share(process) || 0
  const ranked = [...members].filter((process) => work(process) > 0).sort((one, other) => work(other) - work(one))
  return ranked.slice(0, OPEN).sort((one, other) => one.start - other.start)
}
