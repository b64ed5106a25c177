// Keeps the keyboard's place in parts of the page that are made anew.

const FOCUSABLE = "button, input, select, [tabindex]"
const STEPS = {ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, End: Infinity, Home: -Infinity}

/** If `change` removes what has the focus, that goes to the element with the same `data-focus`, or in its place. */
export function keepingFocus(container, change) {
  const before = document.activeElement, all = () => [...container.querySelectorAll(FOCUSABLE)]
  const place = container.contains(before) ? all().indexOf(before) : -1
  change()
  if (place < 0 || document.activeElement === before) return
  const now = all(), key = before.dataset.focus
  const successor = now.find((each) => key && each.dataset.focus === key) ?? now[Math.min(place, now.length - 1)]
  ;(successor ?? container.closest("[tabindex]"))?.focus({preventScroll: true})
}

/** Of what can be clicked in `container`, one is a stop for Tab, and the arrow keys lead to the others.
    Call the result after a change to them. */
export function rove(container) {
  const all = () => [...container.querySelectorAll("[data-action]")]
  const mark = () => {
    const each = all(), stop = each.find((one) => one.contains(document.activeElement)) ?? each[0]
    for (const one of each) one.tabIndex = one === stop ? 0 : -1
  }
  container.addEventListener("focusin", mark)
  container.addEventListener("keydown", (event) => {
    const each = all(), at = each.indexOf(event.target.closest("[data-action]"))
    if (!(event.key in STEPS) || at < 0) return
    event.preventDefault()
    each[Math.min(Math.max(at + STEPS[event.key], 0), each.length - 1)].focus()
  })
  return mark
}
