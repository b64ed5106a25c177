// What is under the pointer. The drawing answers at once; the server adds what the drawing leaves out.

import {basisBadge, byId, element, swatch} from "./dom.js"

const OFFSET = 14
const identity = (found) => found && JSON.stringify(found.link ?? [found.row.id, found.target])

export function followPointer(state, timeline, openChannel) {
  const tooltip = byId("tooltip")
  const {canvas} = timeline
  let pointer = null

  const place = () => {
    const fit = (at, size, space) => Math.max(4, at + OFFSET + size < space ? at + OFFSET : at - OFFSET - size)
    const left = fit(pointer.clientX, tooltip.offsetWidth, innerWidth)
    const top = fit(pointer.clientY, tooltip.offsetHeight, innerHeight)
    tooltip.style.transform = `translate(${Math.round(left)}px, ${Math.round(top)}px)`
  }

  const fill = (details) => {
    const {row, target, content} = timeline.hovered
    const {name, colour, basis, facts, remark} =
      content ?? row.painter.describe(target, details, state.span / timeline.width)
    tooltip.replaceChildren(
      element("div", {class: "name"}, swatch(colour), name),
      element("dl", {},
        ...facts.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]),
        element("dt", {}, "Basis"), element("dd", {}, basisBadge(basis))),
      ...(remark ? [element("p", {}, remark)] : []))
  }

  const channel = openChannel("pointer", (details, question) => {
    if (question.identity !== identity(timeline.hovered)) return
    fill(details)
    place()
    tooltip.ariaBusy = false
  })

  const update = () => {
    const idle = pointer !== null && !canvas.matches(".dragging, .measuring")
    const {offsetX, offsetY} = pointer ?? {}
    const found = idle ? timeline.findArrow(offsetX, offsetY) ?? timeline.find(offsetX, offsetY) : null
    if (identity(found) !== identity(timeline.hovered)) {
      timeline.hovered = found
      timeline.repaint()
      tooltip.hidden = found === null
      if (found?.link || found?.row.drawing) {
        fill(null)
        tooltip.ariaBusy = false
      } else if (found !== null) {
        const {row: {kind, key}, target} = found
        fill(null)
        tooltip.ariaBusy = true
        channel.ask({
          identity: identity(found), target, row: {kind, key, first: target.level, last: target.level + 1},
          start: Math.floor(target.start), end: Math.ceil(target.end), width: 1, metric: state.metric,
        })
      }
    }
    if (found !== null) place()
  }

  canvas.addEventListener("pointermove", ({clientX, clientY, offsetX, offsetY}) => {
    pointer = {clientX, clientY, offsetX, offsetY}
    update()
  })
  canvas.addEventListener("pointerleave", () => {
    pointer = null
    update()
  })
  timeline.onPaint = update
}
