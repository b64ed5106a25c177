// The kinds of time, and colouring the timeline by them.

import {byId, element} from "./dom.js"
import {onLetter} from "./gestures.js"

/** In the order of TimeKind. */
export const TIME_KINDS = ["Computation", "MPI", "OpenMP waiting", "Locks", "I/O", "Idle"]
export const FIRST_KIND = 25  // Of the swatches in theme.css, as in timeline/labels.py.

export function offerKindColours(state) {
  const button = byId("by-kind")
  const keys = TIME_KINDS.map((name, kind) => element("span", {class: "key added", hidden: ""},
    element("i", {style: `background: var(--region-${FIRST_KIND + kind})`}), name))
  button.after(...keys)
  state.on(["byKind"], () => {
    button.ariaPressed = state.byKind
    for (const key of keys) key.hidden = !state.byKind
    state.changed("colour")
  })
  state.remember("colour", {
    write: () => state.byKind ? "kind" : null, read: (text) => state.set("byKind", text === "kind"),
  })
  button.addEventListener("click", () => state.set("byKind", !state.byKind))
  onLetter("k", button)
}
