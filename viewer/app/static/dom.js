// The one way in which elements are made. Strings become text nodes, so a name is never markup.

export const byId = (id) => document.getElementById(id)

const CONTROLS = ["a", "button", "input", "select"]

function clickByKey(event) {
  if (event.target !== event.currentTarget || !["Enter", " "].includes(event.key)) return
  const {ctrlKey, metaKey, shiftKey} = event
  event.preventDefault()
  event.target.dispatchEvent(new MouseEvent("click", {ctrlKey, metaKey, shiftKey, bubbles: true}))
}

/** Attributes that are null or false are left out; those that are functions listen to events.
    Whatever takes a click takes Enter and the space bar too. */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag)
  if (attributes.click && !CONTROLS.includes(tag)) {
    attributes = {tabindex: 0, "data-action": "", keydown: clickByKey, ...attributes}
  }
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value)
    else if (value != null && value !== false) made.setAttribute(name, value)
  }
  made.append(...children.filter((child) => child != null && child !== false))
  return made
}

export const swatch = (colour) => element("i", {class: "swatch", style: `background: var(--region-${+colour})`})

export const basisBadge = (basis, title) => element("span", {class: `basis ${basis}`, title}, basis)

export const grouped = (count) => count.toLocaleString("en-US")

export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`

export const unfinishedRemark = () => document.body.classList.contains("live")
  ? "This call has not returned yet." : "This call had not returned when its thread's record ended."

/** A cleared context in CSS pixels, sharp on any display. */
export function freshContext(canvas) {
  const ratio = devicePixelRatio
  const width = Math.round(canvas.clientWidth * ratio)
  const height = Math.round(canvas.clientHeight * ratio)
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, {width, height})
  const context = canvas.getContext("2d")
  context.setTransform(ratio, 0, 0, ratio, 0, 0)
  context.clearRect(0, 0, canvas.clientWidth + 1, canvas.clientHeight + 1)
  return context
}

/** Whether a button is down. A click is lost if its element is moved or replaced between press and release. */
export let pressed = false
addEventListener("pointerdown", ({target}) => pressed = !target.closest?.("select, #metric"), true)
addEventListener("pointermove", ({buttons}) => pressed &&= buttons !== 0, true)
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => pressed = false, true)
