// Names where space is short. A function keeps its own name, and loses its parameters and then its scope.

import {element} from "./dom.js"

const OPERATOR = /\boperator\s*(\(\)|\[\]|[^\w\s(]+|\s[\w\s:*&]+)/y

/** [scope, own name, rest]; or null unless it is written as in C++. */
export function nameParts(name) {
  let depth = 0, own = 0
  for (let at = 0; at < name.length; at++) {
    const letter = name[at]
    OPERATOR.lastIndex = at
    if (letter === "o" && OPERATOR.test(name)) {
      at = OPERATOR.lastIndex - 1
    } else if ("(<[{".includes(letter)) {
      // Brackets that more of the name follows are part of the scope, as around a lambda.
      const ends = depth === 0 && at > own && letter !== "{" && !outside(name.slice(at)).includes("::")
      if (ends && (letter === "(" || own > 0)) return [name.slice(0, own), name.slice(own, at), name.slice(at)]
      depth++
    } else if (")>]}".includes(letter)) {
      depth = Math.max(depth - 1, 0)
    } else if (depth === 0 && name.startsWith("::", at)) {
      own = ++at + 1
    }
  }
  return own > 0 && own < name.length ? [name.slice(0, own), name.slice(own), ""] : null
}

/** Without what is in brackets. */
function outside(text) {
  let depth = 0
  return [...text].filter((letter) => (depth += "(<[{".includes(letter) - ")>]}".includes(letter)) <= 0).join("")
}

/** An element that gives way in that order. Any other name loses its start. */
export function nameElement(name, attributes = {}) {
  const parts = nameParts(name)
  if (parts === null) return element("span", {...attributes, class: "text"}, name)
  return element("span", {...attributes, class: "text parted"},
    ...["scope", "own", "rest"].map((part, index) => parts[index] ? element("span", {class: part}, parts[index]) : null))
}

/** A row's title as [start, end]. The end, such as a number, is what tells it from its neighbours. */
export function titleParts(title) {
  const [end] = title.match(/\d[\d\W_]{0,7}$/) ?? [""]
  return [title.slice(0, title.length - end.length), end]
}
