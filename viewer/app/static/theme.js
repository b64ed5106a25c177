// Light or dark: the system's choice until the user makes one. Gives theme.css's colours to canvases.

const SWATCHES = 31
const NAMED = ["surface", "raised", "line", "grid", "text", "faint", "accent", "mute", "curve", "path"]

export const css = ([red, green, blue]) => `rgb(${red} ${green} ${blue})`
export const mix = (from, to, share) => from.map((value, i) => Math.round(value + (to[i] - value) * share))

function stored(value) {
  try {
    if (value) localStorage.setItem("timeloom.theme", value)
    return localStorage.getItem("timeloom.theme")
  } catch {
    return null  // Storage is turned off.
  }
}

export class Theme {
  /** A new object after each change, so that it can key what was painted with it. Colours are [r, g, b]. */
  colours = null
  onChange = () => {}

  constructor() {
    const system = matchMedia("(prefers-color-scheme: dark)")
    const follow = () => this.#apply(stored() ?? (system.matches ? "dark" : "light"))
    system.addEventListener("change", follow)
    follow()
  }

  toggle() {
    const name = document.documentElement.dataset.theme === "dark" ? "light" : "dark"
    stored(name)
    this.#apply(name)
  }

  #apply(name) {
    document.documentElement.dataset.theme = name
    const style = getComputedStyle(document.documentElement)
    const read = (variable) => style.getPropertyValue(`--${variable}`).match(/\w\w/g).map((hex) => parseInt(hex, 16))
    this.colours = {
      ...Object.fromEntries(NAMED.map((each) => [each, read(each)])),
      sliceText: read("slice-text"),
      states: ["running", "blocked", "preempted", "switching"].map(read),
      preemptedWash: read("preempted-wash"),
      regions: Array.from({length: SWATCHES}, (_, index) => read(`region-${index}`)),
      family: style.getPropertyValue("--family"),
    }
    this.onChange()
  }
}
